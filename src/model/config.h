/* All that sets one model apart from another, but for its weights. */
#pragma once

#include "model/model.h"

/* Bounds that no real model nears, so that products of sizes cannot overflow. */
enum { MAX_WIDTH = 1 << 20, MAX_HEADS = 1024, MAX_EXPERTS = 1024 };

enum { MIN_ROPE_BASE = 2, DEFAULT_ROPE_BASE = 10000 };

typedef struct {
    float base;
    float stretch;   /* how many times the context was lengthened; 1 for none */
    float magnitude; /* multiplies queries and keys, on top of YaRN's own factor */
    bool yarn;       /* else the stretch is linear */
    uint32_t original_context;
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
    bool head_norms; /* on each head of the queries and keys */
    bool post_norms; /* on the results of attention and of the feed-forward block */
    bool windowed[MAX_LAYERS];
    const char *trunk_prefix;
} model_config;

keel_status model_config_read(const gguf_file *file, model_config *config, keel_error *err);

/* The rest is for the architectures' own files. */

typedef struct {
    char text[96];
} key_text;

/* "ARCHITECTURE.suffix" */
key_text config_key(const model_config *config, const char *suffix);

/* The error for a key whose value does not suit the others. `rule` follows "but it must". */
keel_status config_fail(const gguf_file *file, const model_config *config, const char *suffix,
                        size_t value, const char *rule, keel_error *err);

keel_status config_read_experts(const gguf_file *file, model_config *config, bool required,
                                keel_error *err);
