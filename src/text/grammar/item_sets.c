#include "text/grammar/item_sets.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/random.h"

bool item_list_add(item_list *list, item added) {
    if (list->count == list->capacity && !RESERVE(list->items, list->capacity, list->count + 1))
        return false;
    list->items[list->count++] = added;
    return true;
}

static int order_of(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static inline int compare_items(const void *left, const void *right) {
    const item *a = left, *b = right;
    int order = order_of(item_place(*a), item_place(*b));
    return order ? order : order_of(item_counts(*a), item_counts(*b));
}

static inline int compare_frame_last(const void *left, const void *right) {
    const item *a = left, *b = right;
    int order = order_of(item_place(*a) >> 16, item_place(*b) >> 16);
    if (!order) order = order_of(item_counts(*a), item_counts(*b));
    return order ? order : order_of(a->frame, b->frame);
}

void item_list_sort(item_list *list, bool frame_last) {
    enum { SHORT = 48 }; /* most lists are, and qsort would take most of the matcher's time */
    item *items = list->items;
    if (list->count > SHORT) {
        qsort(items, list->count, sizeof *items, frame_last ? compare_frame_last : compare_items);
        return;
    }
    for (size_t i = 1, at; i < list->count; i++) {
        item moved = items[i];
        for (at = i; at > 0; at--) {
            const item *before = &items[at - 1];
            if ((frame_last ? compare_frame_last(before, &moved) : compare_items(before, &moved)) <=
                0)
                break;
            items[at] = *before;
        }
        items[at] = moved;
    }
}

static set_id *slot_for(const item_sets *sets, const item *items, size_t count) {
    uint64_t hash = count;
    for (size_t i = 0; i < count; i++)
        hash = mix_bits(hash ^ item_place(items[i])) + item_counts(items[i]);
    hash = mix_bits(hash);
    for (;; hash++) {
        set_id *slot = &sets->table[hash & (sets->table_size - 1)];
        if (*slot == MAX_SETS) return slot;
        size_t stored_count;
        const item *stored = set_items(sets, *slot, &stored_count);
        if (stored_count == count && (!count || memcmp(stored, items, count * sizeof *items) == 0))
            return slot;
    }
}

static void fill_table(item_sets *sets) {
    memset(sets->table, 0xff, sets->table_size * sizeof *sets->table);
    for (size_t id = 0, count; id < sets->count; id++) {
        const item *items = set_items(sets, (set_id)id, &count);
        *slot_for(sets, items, count) = (set_id)id;
    }
}

static bool make_room(item_sets *sets, size_t items) {
    if (!RESERVE(sets->pool.items, sets->pool.capacity, sets->pool.count + items + 1) ||
        !RESERVE(sets->starts, sets->capacity, sets->count + 2))
        return false;
    if (sets->count < sets->table_size / 2) return true;
    size_t size = MAX(2 * sets->table_size, 64);
    set_id *table = NEW_ARRAY(set_id, size);
    if (!table) return false;
    mem_free(sets->table);
    sets->table = table;
    sets->table_size = size;
    fill_table(sets);
    return true;
}

bool sets_intern(item_sets *sets, const item_list *list, set_id *id) {
    if (!make_room(sets, list->count)) return false;
    set_id *slot = slot_for(sets, list->items, list->count);
    if (*slot == MAX_SETS) {
        *slot = (set_id)sets->count;
        sets->starts[sets->count++] = (uint32_t)sets->pool.count;
        for (size_t i = 0; i < list->count; i++)
            sets->pool.items[sets->pool.count++] = list->items[i];
        sets->starts[sets->count] = (uint32_t)sets->pool.count;
    }
    *id = *slot;
    return true;
}

/* The sets keep their order, and so their items stay sorted. */
bool sets_collect(item_sets *sets, size_t pinned, set_id *live) {
    set_id *renamed = NEW_ARRAY(set_id, sets->count); /* at first, whether each is kept */
    if (!renamed) return false;
    renamed[*live] = true;
    for (size_t id = sets->count, count; id-- > 0;) {
        renamed[id] |= id < pinned;
        const item *items = set_items(sets, (set_id)id, &count);
        for (size_t i = 0; renamed[id] && i < count; i++)
            renamed[items[i].frame] = renamed[items[i].seen] = true;
    }
    size_t kept = 0;
    sets->pool.count = 0;
    for (size_t id = 0, count; id < sets->count; id++) {
        if (!renamed[id]) continue;
        const item *items = set_items(sets, (set_id)id, &count);
        renamed[id] = (set_id)kept;
        sets->starts[kept++] = (uint32_t)sets->pool.count;
        for (size_t i = 0; i < count; i++) {
            item moved = items[i];
            moved.frame = renamed[moved.frame];
            moved.seen = renamed[moved.seen];
            sets->pool.items[sets->pool.count++] = moved;
        }
    }
    sets->count = kept;
    sets->starts[kept] = (uint32_t)sets->pool.count;
    *live = renamed[*live];
    mem_free(renamed);
    fill_table(sets);
    return true;
}

void sets_free(item_sets *sets) {
    mem_free(sets->pool.items);
    mem_free(sets->starts);
    mem_free(sets->table);
}
