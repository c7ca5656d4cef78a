/* Finds ROCm's libraries, and loads none. */
#pragma once

#include "backend/backend.h"

/* Fills in the name and the library. One runtime is taken, since two cannot share a process. */
bool hip_locate_runtime(driver_info *found);

typedef struct {
    char library[512];
    uint64_t stamp; /* it changes when the compiler, or a variable that steers it, does */
} hip_compiler;

/* The hiprtc that goes with a runtime. */
keel_status hip_locate_compiler(const char *runtime, hip_compiler *found, keel_error *err);
