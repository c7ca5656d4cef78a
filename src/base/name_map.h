/* A hash table from borrowed strings to numbers. Start from {0}. */
#pragma once

#include "base/strings.h"

typedef struct {
    struct name_slot *slots;
    size_t count, capacity;
} name_map;

/* Makes room for `count` names in all. False if out of memory. */
bool name_map_reserve(name_map *map, size_t count);

/* Adds or replaces. `number` is not negative, and `name` outlives the map. False if out of memory.
 */
bool name_map_put(name_map *map, slice name, int32_t number);

/* -1 if absent. */
int32_t name_map_get(const name_map *map, slice name);

void name_map_free(name_map *map);
