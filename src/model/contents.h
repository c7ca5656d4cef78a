/* The inside of a model, for the files of this folder. */
#pragma once

#include "model/config.h"

#define EMBEDDING_TENSOR "token_embd.weight"
#define DIVISORS_TENSOR "rope_freqs.weight"

struct model {
    const gguf_file *file;
    model_config config;
    cache_info caches[MAX_LAYERS];
    bool has_divisors;
    float divisors[MAX_HEAD_SIZE / 2]; /* of the frequencies of the largest heads */
};
