/* What config.json says of a model, in the spelling of transformers 4 or 5. */
#pragma once

#include "gguf/writer.h"
#include "hub/convert/folder.h"
#include "hub/convert/recipe.h"

#define CONFIG_FILE "config.json"

typedef struct {
    const struct architecture *architecture;
    const checkpoint_class *kind;
    checkpoint_model model;
    bool windowed[MAX_LAYERS]; /* unless the class has OWN_WINDOWS */
    double window_rope_base;
} checkpoint_config;

/* `json` is the whole file, which the caller frees. After a failure it is NULL. */
keel_status config_read(const char *folder, json_t **json, checkpoint_config *config,
                        keel_error *err);

/* The language model's part of the file. */
const json_t *config_text_part(const json_t *json);

void config_write(const checkpoint_config *config, gguf_writer *writer);

/* Reads back the keys that config_write gave to `writer`, as keel will when it runs the file. */
keel_status config_read_back(const checkpoint_config *config, const gguf_writer *writer,
                             model_config *loaded, keel_error *err);
