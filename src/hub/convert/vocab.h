/* Converts a folder's tokenizer. */
#pragma once

#include "gguf/writer.h"
#include "hub/convert/folder.h"

#define TOKENIZER_FILE "tokenizer.json"
#define SENTENCEPIECE_FILE "tokenizer.model"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define SPECIAL_TOKENS_FILE "special_tokens_map.json"
#define ADDED_TOKENS_FILE "added_tokens.json"
#define GENERATION_CONFIG_FILE "generation_config.json"

/* Adds the tokenizer.* keys, for a vocabulary padded to `size`. `config` is config.json. */
keel_status vocab_convert(const char *folder, const json_t *config, size_t size,
                          gguf_writer *writer, keel_error *err);
