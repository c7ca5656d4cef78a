/* The Qwen2 tokenizer of the music systems, whose files name no splitting rule and no special
 * token. A system adds its special ids itself, so nothing in a user's text can become one. */
#pragma once

#include <jansson.h>

#include "text/tokenizer.h"

/* From tokenizer.ggml.tokens and tokenizer.ggml.merges, or from a parsed tokenizer.json. */
keel_status vocabulary_from_gguf(const gguf_file *file, tokenizer **loaded, keel_error *err);
keel_status vocabulary_from_json(const json_t *root, tokenizer **loaded, keel_error *err);

/* Appends the tokens of a text, which is first brought to Unicode's NFC as transformers does. */
keel_status vocabulary_encode(const tokenizer *tok, slice text, token_list *tokens,
                              keel_error *err);
