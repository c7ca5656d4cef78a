#pragma once

#include <jansson.h>

#include "model/model.h"

/* Reads a Qwen3's sizes from transformers' config.json, and refuses the settings that it would
 * otherwise get wrong. It leaves the prefix alone. */
keel_status language_config_read(const gguf_file *file, json_t *json, trunk_config *config,
                                 keel_error *err);
