/* Finds ROCm's libraries, and loads none. */
#pragma once

#include "backend/backend.h"

/* Fills in each runtime's name and library, and returns how many there are. Those that the user's
 * variables lead to come first, then the others from the newest down. */
size_t hip_locate_runtimes(driver_info *found, size_t capacity);

/* The N of libamdhip64.so.N. */
int hip_major_of(const char *file);

typedef struct {
    char library[512];
    uint64_t stamp; /* it changes when the compiler, or a variable that steers it, does */
} hip_compiler;

/* The hiprtc that goes with a runtime. */
keel_status hip_locate_compiler(const char *runtime, hip_compiler *found, keel_error *err);
