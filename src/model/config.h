/* All that sets one model apart from another of its architecture, but for its weights. */
#pragma once

#include "model/keys.h"
#include "model/model.h"
#include "nn/rope.h"

/* Bounds that no real model nears, so that products of sizes cannot overflow. */
enum { MAX_WIDTH = 1 << 20, MAX_HEADS = 1024, MAX_EXPERTS = 1024 };

/* A size is zero for a part that the layer lacks. */
typedef struct {
    uint32_t heads, kv_heads, head_size;
    uint32_t window;     /* zero if it sees the whole sequence */
    uint32_t cache_back; /* it reads the cache of the layer so many before it: zero for its own */
    uint32_t conv_taps;  /* of a short convolution, in place of attention */
    uint32_t ffn_width;
    uint32_t experts, experts_used, expert_width;
} layer_config;

/* Layers that have a window may rotate otherwise than those that have none. */
typedef enum { FULL_ROPE, WINDOW_ROPE, ROPE_COUNT } rope_kind;

static inline rope_kind rope_of(const layer_config *layer) {
    return layer->window ? WINDOW_ROPE : FULL_ROPE;
}

typedef struct {
    const struct architecture *architecture;
    model_info info;
    layer_config layers[MAX_LAYERS];
    float norm_epsilon;
    float embedding_scale;
    float attention_scale; /* zero for the usual one, from each layer's head size */
    float logit_cap;       /* zero for none */
    rope_config rope[ROPE_COUNT];
    uint32_t window_period;  /* if no key gives one; with zero, every layer has the window */
    uint32_t sharing_layers; /* so many last layers read the last cache before them of their kind */

    /* If it is not NULL, the tensors have transformers' names, after this prefix. */
    const char *source_prefix;
} model_config;

/* Neither sets the vocabulary's size or lists the caches. */
keel_status model_config_read(const gguf_file *file, const struct architecture *arch,
                              model_config *config, keel_error *err);
void model_config_of_trunk(const trunk_config *trunk, model_config *config);

/* For an architecture: if the file has experts, each layer gets them in place of its FFN. */
void config_read_experts(key_reader *keys, model_config *config, bool required);

/* Whether transformers has this name for it. */
bool activation_has_name(activation_kind activation, slice name);
