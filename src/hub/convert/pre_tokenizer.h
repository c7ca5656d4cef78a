/* Tells which of GGUF's named pre-tokenizers a tokenizer.json defines. */
#pragma once

#include "hub/convert/folder.h"

/* NULL, with the reader's error set, if it is none of them. */
const char *pre_tokenizer_identify(settings_reader *reader, const json_t *tokenizer);
