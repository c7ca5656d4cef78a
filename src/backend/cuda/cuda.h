/* The CUDA back end. It needs only the driver, libcuda.so.1. */
#pragma once

#include "backend/backend.h"

extern const backend cuda_backend;
