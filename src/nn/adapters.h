/* LoRA adapters, as llama.cpp stores them: for a matrix NAME, the thin matrices NAME.lora_a and
 * NAME.lora_b, whose product is added to it. They run beside the matrix, which stays as it is. */
#pragma once

#include "nn/projections.h"

typedef struct adapter {
    gguf_file *file;
    float scale;
    float alpha; /* if it is not zero, the scale is also multiplied by this over the rank */
    /* For one of another format, in place of `file`: adds its term to y, the product of x with the
     * whole matrix STEM.weight. */
    value_id (*add_term)(void *user, network *net, const char *stem, value_id x, value_id y);
    void *user;
} adapter;

/* Each adds the terms of the network's adapters to y, the product with a matrix whose rows are all
 * given. For a stack, `ids` has the experts; otherwise it is NO_VALUE and `experts` is 1. */
value_id adapt_product(network *net, projection matrix, size_t experts, size_t cols, value_id x,
                       value_id ids, value_id y);
value_id adapt_gather(network *net, const char *stem, size_t rows, value_id ids, value_id y);
