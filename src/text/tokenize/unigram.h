/* SentencePiece's unigram model, as XLM-R has it: the text is normalized, and each word is cut into
 * the tokens whose scores have the highest sum. */
#pragma once

#include "text/tokenize/encoder.h"

typedef struct {
    float *scores;
    float unknown_score;
    token_id unknown;
    size_t longest; /* token, in bytes */
    bool removes_extra_spaces;

    /* The normalizer: a double-array trie, whose leaves say where each replacement starts. */
    uint32_t *units;
    size_t unit_count;
    strbuf replacements; /* each ends in NUL */
} unigram;

/* Start from {0}, and free it even after a failure. */
keel_status unigram_load(unigram *model, const vocabulary *vocab, const gguf_file *file,
                         token_id unknown, keel_error *err);
void unigram_free(unigram *model);

void unigram_encode(const unigram *model, slice text, bool add_space, encoder *enc);
