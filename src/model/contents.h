/* The inside of a model, for the files of this folder. */
#pragma once

#include "model/config.h"

#define EMBEDDING_TENSOR "token_embd.weight"
#define DIVISORS_TENSOR "rope_freqs.weight"

struct model {
    const gguf_file *file;
    model_config config;
    cache_info caches[MAX_LAYERS];
    rope_spectrum rope[ROPE_COUNT];
    bool has_divisors; /* they are part of `rope` */
};
