/* Numbered sets of items, each stored once.
 *
 * An item is a place in a rule, with the frame that the rule returns to. A frame is itself a set:
 * the items that follow each call that could be the one under way. Sharing frames in this way keeps
 * an ambiguous grammar from needing a stack for each reading of the text. */
#pragma once

#include "base/common.h"

typedef uint16_t set_id;

typedef struct {
    uint32_t node;
    set_id frame;
    set_id seen;          /* members of the rule: a set with the number of each in `least` */
    uint32_t least, most; /* repeats that are still to come; any count between them will do */
} item;

/* As a state it is dead, and as a frame it is the root's. */
enum { EMPTY_SET = 0 };
enum { MAX_SETS = UINT16_MAX, MAX_STORED_ITEMS = 1 << 22 };

/* All of an item but its counts. */
static inline uint64_t item_place(item i) {
    return (uint64_t)i.node << 32 | (uint64_t)i.seen << 16 | i.frame;
}

static inline uint64_t item_counts(item i) {
    return (uint64_t)i.least << 32 | i.most;
}

typedef struct {
    item *items;
    size_t count, capacity;
} item_list;

/* False if out of memory. */
bool item_list_add(item_list *list, item added);

/* By place and then counts; or with the frame last, so that items that differ only in it meet. */
void item_list_sort(item_list *list, bool frame_last);

/* Start from {0}, and intern the empty set first. A set is numbered after those of its items. */
typedef struct {
    item_list pool;
    uint32_t *starts; /* in the pool, with one more at the end */
    size_t count, capacity;
    set_id *table; /* by hash; MAX_SETS marks a free slot */
    size_t table_size;
} item_sets;

static inline const item *set_items(const item_sets *sets, set_id id, size_t *count) {
    *count = sets->starts[id + 1] - sets->starts[id];
    return sets->pool.items + sets->starts[id];
}

/* The list is sorted, and has no repeats. False if out of memory. */
bool sets_intern(item_sets *sets, const item_list *list, set_id *id);

/* Keeps the first `pinned` sets, and `live` with all it refers to, numbered anew. False if out of
 * memory. */
bool sets_collect(item_sets *sets, size_t pinned, set_id *live);

void sets_free(item_sets *sets);
