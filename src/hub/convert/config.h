/* What config.json says of a model, in the spelling of transformers 4 or 5. */
#pragma once

#include "gguf/writer.h"
#include "hub/convert/folder.h"
#include "hub/convert/recipe.h"

#define CONFIG_FILE "config.json"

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
    const struct architecture *architecture;
    const checkpoint_class *kind;
    checkpoint_model model;
    bool windowed[MAX_CHECKPOINT_LAYERS]; /* unless the class has OWN_WINDOWS */
    checkpoint_rope rope;
    double window_rope_base;
} checkpoint_config;

/* `json` is the whole file, which the caller frees. After a failure it is NULL. */
keel_status config_read(const char *folder, json_t **json, checkpoint_config *config,
                        keel_error *err);

/* The language model's part of the file. */
const json_t *config_text_part(const json_t *json);

/* A key that the class's settings or its hook gave. */
uint32_t config_own_count(const checkpoint_config *config, const char *name, uint32_t fallback);

void config_write(const checkpoint_config *config, gguf_writer *writer);
