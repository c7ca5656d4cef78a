/* What config.json says of a model, in the spelling of transformers 4 or 5. */
#pragma once

#include "gguf/writer.h"
#include "hub/convert/folder.h"
#include "hub/convert/recipe.h"

#define CONFIG_FILE "config.json"

typedef enum { FAMILY_LLAMA, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_GEMMA3, FAMILY_LFM2 } model_family;

typedef struct {
    uint32_t vocabulary, width, ffn_width, layers, heads, kv_heads, head_size, context, window;
    uint32_t experts, experts_used;
} model_sizes;

typedef struct {
    const char *model_type, *class_name; /* transformers' */
    const char *architecture;            /* GGUF's */
    model_family family;
    /* The defaults of transformers' class. kv_heads and head_size are 0 where they are derived. */
    model_sizes sizes;
    double rope_base, epsilon;
} model_class;

typedef enum { ROPE_PLAIN, ROPE_LINEAR, ROPE_YARN, ROPE_LLAMA3 } rope_scaling;

typedef struct {
    rope_scaling scaling;
    double base, factor;
    uint32_t original_context;
    double beta_fast, beta_slow, extrapolation; /* YaRN's; 0 for the defaults */
    double attention_gain;                      /* YaRN's, over what its factor implies */
    double low_factor, high_factor;             /* Llama 3's */
} checkpoint_rope;

typedef struct {
    const model_class *kind;
    model_sizes sizes;                    /* window is 0 if no layer has one */
    bool windowed[MAX_CHECKPOINT_LAYERS]; /* Gemma 3 has window_period instead */
    uint32_t expert_width;
    double epsilon;
    checkpoint_rope rope;
    bool tied;
    unsigned biases; /* the flags of the table's rows that have one */
    /* Gemma 3's */
    uint32_t window_period; /* the last layer of each period sees the whole context */
    double window_rope_base, logit_cap;
    double query_gain; /* over the scale that readers of the GGUF will assume */
    /* LFM2's */
    uint32_t conv_taps;
    bool convolves[MAX_CHECKPOINT_LAYERS]; /* the layers that do not attend */
} checkpoint_config;

/* `json` is the whole file, which the caller frees. After a failure it is NULL. */
keel_status config_read(const char *folder, json_t **json, checkpoint_config *config,
                        keel_error *err);

/* The language model's part of the file. */
const json_t *config_text_part(const json_t *json);

void config_write(const checkpoint_config *config, gguf_writer *writer);
