/* The kernels as clang compiled them, with their constants still open. cmake/gpu.cmake embeds them.
 */
#pragma once

#include "backend/gpu/kernel_key.h"

typedef struct {
    const char *name; /* of the kernel; NULL ends the table */
    const char *texts[TIER_MATRIX + 1];
    const char *phase; /* as a phase of the persistent kernel; or NULL */
} ptx_file;

extern const ptx_file ptx_files[];
