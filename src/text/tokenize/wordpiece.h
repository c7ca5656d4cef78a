/* BERT's WordPiece: each word is cut into the longest tokens that it starts with. A GGUF spells a
 * token that starts a word with SPACE_MARK before it, and the others without their "##". */
#pragma once

#include "text/tokenize/encoder.h"

typedef struct {
    bool lowers_case, strips_accents;
    token_id unknown;
} wordpiece;

keel_status wordpiece_load(wordpiece *model, const gguf_file *file, token_id unknown,
                           keel_error *err);

void wordpiece_encode(const wordpiece *model, slice text, encoder *enc);
