/* SentencePiece: characters join into the token of highest score, and fall back to bytes. Gemma 4's
 * variant joins them in the order of a list of merges. */
#pragma once

#include "text/tokenize/encoder.h"
#include "text/tokenize/pair_map.h"

typedef struct {
    const vocabulary *vocab;
    uint32_t *ranks;     /* of each token: lower for a higher score */
    pair_map merges;     /* in place of the ranks */
    uint8_t *neighbours; /* a bit for the hash of any two characters that meet inside a token */
} sentencepiece;

/* Start from {0}, and free it even after a failure. */
keel_status sentencepiece_load(sentencepiece *model, const vocabulary *vocab, const gguf_file *file,
                               bool by_merges, keel_error *err);
void sentencepiece_free(sentencepiece *model);

void sentencepiece_encode(const sentencepiece *model, slice text, bool add_space, encoder *enc);
