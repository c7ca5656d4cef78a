/* The frequencies of rotary position embeddings, with linear, YaRN and Llama 3 scaling. */
#pragma once

#include "graph/graph.h"

enum { MIN_ROPE_BASE = 2, DEFAULT_ROPE_BASE = 10000 };

enum { YARN_BETA_FAST = 32, YARN_BETA_SLOW = 1 };

/* YaRN leaves alone the pairs that turn often within the original context, stretches those that
 * turn seldom, and blends those between. */
typedef struct {
    bool is_used;               /* or else the stretch is linear */
    bool is_unrounded;          /* the blend may start and end between two pairs */
    float beta_fast, beta_slow; /* the turns that count as often, and as seldom */
    float extrapolation;        /* how far a fast pair is left alone: 1 is wholly */
    float magnitude;
} yarn_config;

typedef struct {
    float base;
    float stretch;   /* how many times the context was lengthened; 1 for none */
    float magnitude; /* multiplies queries and keys, on top of YaRN's own factor */
    uint32_t original_context;
    bool is_undivided; /* the divisors in the model's file are for other layers */
    yarn_config yarn;
} rope_config;

/* By how much YaRN multiplies queries and keys. Most models have a `weight` of 1. */
double yarn_magnitude(double stretch, double weight);

/* The operands of OP_ROPE_TABLE. */
typedef struct {
    float frequencies[MAX_HEAD_SIZE / 2];
    float factor;
} rope_spectrum;

/* `divisors` has one entry for each pair in a head, or is NULL. */
void rope_compute(const rope_config *rope, size_t head_size, const float *divisors,
                  rope_spectrum *spectrum);
