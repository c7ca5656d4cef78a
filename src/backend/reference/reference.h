/* Plain loops on one thread, with sums in double: what every other back end is checked against. */
#pragma once

#include "backend/backend.h"

extern const backend reference_backend;
