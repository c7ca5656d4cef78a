#pragma once

#include "base/common.h"

typedef int32_t token_id;

enum { NO_TOKEN = -1 };

/* Start from {0}. */
typedef struct {
    token_id *ids;
    size_t count, capacity;
} token_list;

/* False if out of memory. */
bool token_list_append(token_list *list, const token_id *ids, size_t count);
void token_list_free(token_list *list);

enum { MASK_WORD_BITS = 32 };

/* A set of tokens, a bit for each. {0} has every token. */
typedef struct {
    const uint32_t *words;
    size_t word_count;
} token_mask;

/* The word that holds the bit of token `id`. */
static inline uint32_t mask_word(token_mask mask, size_t id) {
    if (!mask.words) return UINT32_MAX;
    return id / MASK_WORD_BITS < mask.word_count ? mask.words[id / MASK_WORD_BITS] : 0;
}

static inline bool mask_has(token_mask mask, size_t id) {
    return mask_word(mask, id) >> id % MASK_WORD_BITS & 1;
}
