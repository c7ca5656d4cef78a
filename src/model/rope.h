/* The frequencies of rotary position embeddings, with linear, YaRN and Llama 3 scaling. */
#pragma once

#include "model/config.h"

/* The operands of OP_ROPE_TABLE. */
typedef struct {
    float frequencies[MAX_HEAD_SIZE / 2];
    float factor;
} rope_spectrum;

/* `divisors` has one entry for each pair in a head, or is NULL. */
void rope_compute(const rope_config *rope, size_t head_size, const float *divisors,
                  rope_spectrum *spectrum);
