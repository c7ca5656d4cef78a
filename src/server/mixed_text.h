/* Text as llama-server's routes take it: a string, or an array of strings and token ids. */
#pragma once

#include <jansson.h>

#include "text/tokenizer.h"

/* Appends its tokens. BOS is added only before a string that comes first. `field` names the value
 * in an error. */
keel_status encode_mixed(const tokenizer *vocab, const char *field, const json_t *value,
                         encode_options options, token_list *tokens, keel_error *err);

/* The text of tokens, with the control tokens shown. NULL if out of memory. */
json_t *decode_to_json(const tokenizer *vocab, const token_list *tokens);

/* An array of numbers. NULL if out of memory. */
json_t *bytes_to_json(slice bytes);
