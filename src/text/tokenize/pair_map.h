/* A hash table of fixed size from a pair of numbers to a rank and a token. */
#pragma once

#include "base/random.h"
#include "os/pages.h"
#include "text/token.h"

typedef struct {
    uint32_t left, right;
    uint32_t rank; /* zero marks an empty slot */
    token_id token;
} pair_slot;

typedef struct {
    pair_slot *slots;
    size_t mask;
} pair_map;

/* Makes room for `count` pairs. False if out of memory. */
static inline bool pair_map_create(pair_map *map, size_t count) {
    size_t capacity = 16;
    while (capacity / 8 * 5 < count) capacity *= 2;
    *map = (pair_map){pages_allocate(capacity * sizeof(pair_slot)), capacity - 1};
    return map->slots != NULL;
}

static inline void pair_map_free(pair_map *map) {
    pages_free(map->slots, (map->mask + 1) * sizeof(pair_slot));
}

/* The pair's slot, or the empty one where it belongs. */
static inline pair_slot *pair_map_slot(const pair_map *map, uint32_t left, uint32_t right) {
    for (size_t at = mix_bits((uint64_t)left << 32 | right);; at++) {
        pair_slot *slot = &map->slots[at & map->mask];
        if (!slot->rank || (slot->left == left && slot->right == right)) return slot;
    }
}
