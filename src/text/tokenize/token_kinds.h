/* Many files give their control tokens the wrong type, and name only one of their end tokens. */
#pragma once

#include "text/tokenize/vocab.h"

/* Corrects the kinds, and marks the tokens that end generation by their spelling. `file` may be
 * NULL. */
void repair_token_kinds(vocabulary *vocab, const gguf_file *file);
