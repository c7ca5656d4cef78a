#pragma once

#include "backend/backend.h"

extern const backend cpu_backend;

/* The instruction sets that this machine can run, from the lowest; NULL past the last. */
const char *cpu_tier_name(size_t index);
