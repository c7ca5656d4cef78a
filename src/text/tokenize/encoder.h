/* The state of one call to encode, and the merging that both kinds of vocabulary share: of all
 * neighbouring symbols that can join, the pair of lowest rank does, the leftmost first. */
#pragma once

#include "text/tokenize/vocab.h"

typedef struct {
    uint32_t rank;  /* below UINT32_MAX */
    token_id token; /* NO_TOKEN if the pair does not join */
} joining;

/* Kept at the index of its first byte in the word. */
typedef struct {
    uint32_t previous; /* where the symbol before it starts */
    uint32_t end;
    token_id token; /* or NO_TOKEN */
    joining pair;   /* with the next symbol; encoder_merge sets it */
} symbol;

/* `text` covers both symbols. */
typedef joining join_rule(const void *model, slice text, token_id left, token_id right);

/* Running out of memory is sticky: encode freely, then check `failed` once. */
typedef struct {
    const vocabulary *vocab;
    const token_list *lost_mark;
    token_list *tokens;
    bool failed, continues;
    size_t lost_bytes; /* that no token stands for */
    uint8_t first_lost;
    strbuf spelling; /* for the caller of encoder_merge */
    symbol *symbols;
    uint64_t *heap; /* pairs: the rank, then where each starts */
    size_t symbol_capacity, heap_count, heap_capacity;
} encoder;

void encoder_free(encoder *enc);
void encoder_emit(encoder *enc, token_id token);

/* Makes room for a word of `size` bytes, whose symbols the caller then sets. */
bool encoder_begin_word(encoder *enc, size_t size);

/* Merges the word's symbols and emits them. One with no token is emitted as its bytes, or if the
 * vocabulary lacks any of them, as the mark. */
void encoder_merge(encoder *enc, slice word, join_rule *rule, const void *model);
