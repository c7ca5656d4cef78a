/* The inside of a model, for the files of this folder. */
#pragma once

#include "model/rope.h"

#define EMBEDDING_TENSOR "token_embd.weight"

struct model {
    const gguf_file *file;
    model_config config;
    rope_spectrum rope[POOL_COUNT];
};
