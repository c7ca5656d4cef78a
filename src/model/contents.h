/* The inside of a model, for the files of this folder. */
#pragma once

#include "model/decoder.h"

#define EMBEDDING_TENSOR "token_embd.weight"

/* What divides each frequency of the heads that rotate the most. */
typedef struct {
    bool is_given;
    float of[MAX_HEAD_SIZE / 2];
} rope_divisors;

struct model {
    const gguf_file *file;
    model_config config;
    cache_info caches[MAX_LAYERS];
    rope_divisors divisors;
    rope_divisors long_divisors; /* in their place, for a context past the original one */
};

/* The table has checked their shapes. */
keel_status rotations_read_divisors(model *m, keel_error *err);

/* Fills d->rope_tables for the layers from `first` to before `end`. */
void rotations_build(decoder *d, const model *m, uint32_t first, uint32_t end);
