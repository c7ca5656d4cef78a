/* The Vulkan back end. It is absent from a KEEL_COMPUTE_ONLY build. */
#pragma once

#include "backend/backend.h"

extern const backend vulkan_backend;
