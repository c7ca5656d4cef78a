/* All that sets one model apart from another of its architecture, but for its weights. */
#pragma once

#include "model/keys.h"
#include "model/model.h"
#include "nn/experts.h"
#include "nn/rope.h"

/* Bounds that no real model nears, so that products of sizes cannot overflow. */
enum { MAX_WIDTH = 1 << 20, MAX_HEADS = 1024, MAX_EXPERTS = 1024 };

/* A delta rule or a Mamba scan, and the convolution before it. */
typedef struct {
    uint32_t heads, key_heads; /* Mamba calls the second its groups */
    uint32_t state_size, head_size;
    uint32_t conv_taps;
    bool keys_cycle; /* as in scan_settings */
} recurrent_config;

enum { OTHER_MODELS_CACHE = MAX_LAYERS }; /* the cache_back of an assistant's layers */

/* A size is zero for a part that the layer lacks. */
typedef struct {
    uint32_t heads, kv_heads, head_size;
    uint32_t rotated;    /* columns of a head */
    uint32_t window;     /* zero if it sees the whole sequence */
    uint32_t cache_back; /* it reads the cache of the layer so many before it: zero for its own */
    uint32_t conv_taps;  /* of a short convolution, in place of attention */
    recurrent_config recurrent; /* likewise in place of attention */
    uint32_t ffn_width;
    uint32_t experts, experts_used, expert_width, shared_width;
} layer_config;

static inline bool layer_has_mixer(const layer_config *layer) {
    return layer->kv_heads || layer->conv_taps || layer->recurrent.heads;
}

/* Latent attention, which caches one head of `rank` columns and the rotated ones. */
typedef struct {
    uint32_t rank, query_rank; /* the second is zero if queries take one product */
    uint32_t plain_size;       /* the columns of a head's keys that do not rotate */
    uint32_t value_size;
    bool is_joint; /* the file has attn_kv_b */
} latent_config;

/* What picks the blocks of tokens that sparse attention sees. */
typedef struct {
    uint32_t heads, head_size;
    uint32_t block_size, blocks; /* the tokens in one, and how many it picks */
} indexer_config;

enum { MAX_NGRAM_HEADS = 64 };

/* Embeddings of the last few tokens. Each head takes a row from its own part of one table. */
typedef struct {
    uint32_t size, heads; /* the longest n-gram; the heads of all lengths together */
    uint32_t row_width, conv_taps, end_token, picture_token;
    uint64_t layer, rows;
    uint64_t multipliers[MAX_LOOKBACK], offsets[MAX_NGRAM_HEADS], counts[MAX_NGRAM_HEADS];
} ngram_config;

/* Layers that have a window may rotate otherwise than those that have none. */
typedef enum { FULL_ROPE, WINDOW_ROPE, ROPE_COUNT } rope_kind;

static inline rope_kind rope_of(const layer_config *layer) {
    return layer->window ? WINDOW_ROPE : FULL_ROPE;
}

typedef struct {
    const struct architecture *architecture;
    model_info info;
    uint32_t mtp_layers; /* they follow the info.layers others, in `layers` as in the file */
    layer_config layers[MAX_LAYERS];
    float norm_epsilon;
    float embedding_scale;
    float attention_scale; /* zero for the usual one, from each layer's head size */
    float logit_scale;     /* multiplies them, before the cap */
    float logit_cap;       /* zero for none */
    router_settings router;
    bool keeps_ffn; /* a layer that gets experts has its FFN too */
    rope_config rope[ROPE_COUNT];
    uint32_t rope_sections[3]; /* pairs that turn with time, a picture's rows, and its columns */
    uint32_t window_period;    /* if no key gives one; with zero, every layer has the window */
    uint32_t sharing_layers; /* so many last layers read the last cache before them of their kind */

    /* For one architecture each. */
    latent_config latent;
    uint32_t per_layer_width;      /* of the input that Gemma 4 gives to each layer */
    uint32_t expert_inputs;        /* Nemotron's, if they are fewer than the width */
    float residual_scale;          /* Granite's, on each block's result */
    uint32_t streams, stream_rank; /* Flash-Next's residual streams, and its mixers' rank */
    indexer_config indexer;
    ngram_config ngrams;
    float temperature_scale; /* how fast the queries of Mistral 3 grow */

    /* If it is not NULL, the tensors have transformers' names, after this prefix. */
    const char *source_prefix;
} model_config;

/* The end of config->layers, MTP layers included. */
#define LAYERS_END(config) ((config)->layers + (config)->info.layers + (config)->mtp_layers)

/* Neither sets the vocabulary's size or lists the caches. */
keel_status model_config_read(const gguf_file *file, const struct architecture *arch,
                              model_config *config, keel_error *err);
void model_config_of_trunk(const trunk_config *trunk, model_config *config);

/* For an architecture: if the file has experts, each layer gets them in place of its FFN. */
void config_read_experts(key_reader *keys, model_config *config, bool required);

enum { GATING_UNSET, GATING_SOFTMAX, GATING_SIGMOID }; /* values of expert_gating_func */

/* The same for the newer keys: the experts' width, a shared expert, leading dense layers, and the
 * router. Where its keys are absent, config->router stays as it is. */
void config_read_mixture(key_reader *keys, model_config *config, bool required);

/* For an architecture that rotates a picture's tokens by their places in it. */
void config_read_sections(key_reader *keys, model_config *config);

/* Sets info.embedding, but for its token types. */
void config_read_embedding(key_reader *keys, model_config *config);

/* Whether transformers has this name for it. */
bool activation_has_name(activation_kind activation, slice name);
