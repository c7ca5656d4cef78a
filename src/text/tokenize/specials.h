/* Finds control and user-defined tokens in text. */
#pragma once

#include "text/tokenize/pair_map.h"
#include "text/tokenize/vocab.h"

/* These bound the work for each byte of text, and the memory. */
enum { SPECIAL_TOKEN_MAX_SIZE = 1024, SPECIAL_TOKENS_MAX_TOTAL = 16 << 20 };

typedef struct {
    pair_map trie; /* from a node and a byte to the next node, and the token that ends there */
    bool starts_with[256];
} special_finder;

keel_status specials_load(special_finder *finder, const vocabulary *vocab, keel_error *err);
void specials_free(special_finder *finder);

typedef struct {
    byte_range bytes;
    token_id token;
} special_match;

/* The leftmost special token from `start`, and of those the longest. With none, the match is
 * NO_TOKEN at the end of the text. Drops the literals that it has passed from `options`. */
special_match specials_next(const special_finder *finder, const vocabulary *vocab, slice text,
                            size_t start, encode_options *options);
