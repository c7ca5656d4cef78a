/* Machine code for kernels: from the cache, or from compilers that run side by side. */
#pragma once

#include "backend/hip/compiler.h"
#include "base/log.h"

typedef struct {
    hip_compiler compiler;
    hip_target target;
    int tier;
    const char *helper;       /* NULL for this program */
    const char *cache_folder; /* NULL for none */
    progress_handler progress;
    bool *has_explained_wait; /* so that is done once; NULL for never */
} code_settings;

/* Appends each key's code object to codes[i]. No child outlives the call. */
keel_status hip_make_code(const code_settings *settings, const gpu_kernel_key *keys, size_t count,
                          strbuf *codes, keel_error *err);
