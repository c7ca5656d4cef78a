/* All that sets one model apart from another, but for its weights. */
#pragma once

#include "model/keys.h"
#include "model/model.h"

/* Bounds that no real model nears, so that products of sizes cannot overflow. */
enum { MAX_WIDTH = 1 << 20, MAX_HEADS = 1024, MAX_EXPERTS = 1024 };

enum { MIN_ROPE_BASE = 2, DEFAULT_ROPE_BASE = 10000 };

enum { YARN_BETA_FAST = 32, YARN_BETA_SLOW = 1 };

/* YaRN leaves alone the pairs that turn often within the original context, stretches those that
 * turn seldom, and blends those between. */
typedef struct {
    uint32_t original_context;  /* zero if the stretch is linear */
    float beta_fast, beta_slow; /* the turns that count as often, and as seldom */
    float extrapolation;        /* how far a fast pair is left alone: 1 is wholly */
    float magnitude;
} yarn_config;

typedef struct {
    float base;
    float stretch;   /* how many times the context was lengthened; 1 for none */
    float magnitude; /* multiplies queries and keys, on top of YaRN's own factor */
    yarn_config yarn;
    const char *divisors; /* a tensor that, if the file has it, divides each frequency; or NULL */
} rope_config;

typedef struct {
    model_info info;
    float norm_epsilon;
    float embedding_scale, attention_scale;
    float logit_cap; /* zero for none */
    activation_kind activation;
    rope_pairing pairing;
    rope_config rope[POOL_COUNT];
    bool head_norms;        /* on each head of the queries and keys */
    bool post_norms;        /* on the results of attention and of the feed-forward block */
    uint32_t window_period; /* if no key gives one; with zero, every layer has the window */
    bool windowed[MAX_LAYERS];
    const char *trunk_prefix;
} model_config;

keel_status model_config_read(const gguf_file *file, model_config *config, keel_error *err);

/* For the architectures' own files. */
void config_read_experts(key_reader *keys, model_config *config, bool required);
