/* Finds the tokens whose bytes an automaton takes.
 *
 * Walking a trie of every piece is too slow for a state that takes most of them, as inside a
 * string. So pieces are grouped by alphabet. Where a state takes every text of an alphabet up to
 * some length, a ready mask stands for that group's walk. */
#pragma once

#include "text/grammar/automaton.h"

/* The last two groups have the pieces that are in no alphabet, and no masks. */
enum { ALPHABET_COUNT = 8, SHORT_PIECES = ALPHABET_COUNT, LONG_PIECES, GROUP_COUNT };

/* In depth-first order. */
typedef struct {
    uint32_t past;  /* the node after its descendants */
    token_id token; /* that ends here, or NO_TOKEN */
    uint32_t depth : 24, byte : 8;
} trie_node;

typedef struct {
    trie_node *trie;
    size_t count, capacity;
    uint32_t *masks; /* mask n has the group's pieces of up to n + 1 characters */
} piece_group;

struct piece_index {
    const tokenizer *tok;
    size_t word_count; /* of a mask */
    size_t longest;    /* piece, in bytes */
    piece_group groups[GROUP_COUNT];
    token_list textless;   /* control tokens, mostly; no end token */
    token_list separating; /* those that can start another key, item or tag */
};

static inline void mask_add(uint32_t *mask, token_id token) {
    mask[token / MASK_WORD_BITS] |= 1u << token % MASK_WORD_BITS;
}

static inline void mask_remove(uint32_t *mask, token_id token) {
    mask[token / MASK_WORD_BITS] &= ~(1u << token % MASK_WORD_BITS);
}

/* Adds to `mask`. `path` has room for `longest` states and one more. */
void piece_index_match(const piece_index *pieces, automaton *a, set_id state, set_id *path,
                       uint32_t *mask);
