/* Drafts that copy: what followed the longest earlier match of a text's end. It learns from the
 * text itself how often a match of each length goes on, whether or not its drafts are used. */
#pragma once

#include "base/common.h"
#include "text/token.h"

enum { MATCH_CLASSES = 8 };

typedef struct {
    /* Places are counts of tokens, so zero is none. Each hash of two tokens has a chain of the
     * places that follow them, from the latest back. */
    uint32_t *latest, *earlier;
    size_t hash_mask, indexed;
    size_t source, matched; /* the place to copy from, and how many tokens agree before it */
    size_t prompt_count;
    float hits[MATCH_CLASSES], tries[MATCH_CLASSES];
} ngram_index;

/* For a text of up to `capacity` tokens. False if out of memory. Free it either way. */
bool ngram_init(ngram_index *index, size_t prompt_count, size_t capacity);
void ngram_free(ngram_index *index);

/* Writes up to `most` guesses after the text's `count` tokens, and for each the chance that it and
 * those before it are right. Returns how many. From call to call the text only grows. */
size_t ngram_draft(ngram_index *index, token_id *tokens, size_t count, size_t most, float *chances);
