#include "base/name_map.h"

#include "base/alloc.h"
#include "base/random.h"

struct name_slot {
    slice name;
    uint32_t hash; /* zero marks an empty slot */
    int32_t number;
};

static uint32_t hash_of(slice name) {
    uint64_t hash = name.size;
    for (size_t at = 0; at < name.size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, name.data + at, MIN(name.size - at, 8));
        hash = mix_bits(hash) ^ word;
    }
    return (uint32_t)mix_bits(hash) | 0x80000000;
}

static struct name_slot *slot_for(const name_map *map, slice name, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct name_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->hash || (slot->hash == hash && slice_equal(slot->name, name))) return slot;
    }
}

bool name_map_reserve(name_map *map, size_t count) {
    if (count <= map->capacity / 2) return true;
    if (count > INT32_MAX / 2) return false;
    name_map larger = {.count = map->count, .capacity = 16};
    while (larger.capacity / 2 < count) larger.capacity *= 2;
    larger.slots = NEW_ARRAY(struct name_slot, larger.capacity);
    if (!larger.slots) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct name_slot *slot = &map->slots[i];
        if (slot->hash) *slot_for(&larger, slot->name, slot->hash) = *slot;
    }
    mem_free(map->slots);
    *map = larger;
    return true;
}

bool name_map_put(name_map *map, slice name, int32_t number) {
    if (!name_map_reserve(map, map->count + 1)) return false;
    uint32_t hash = hash_of(name);
    struct name_slot *slot = slot_for(map, name, hash);
    map->count += !slot->hash;
    *slot = (struct name_slot){name, hash, number};
    return true;
}

int32_t name_map_get(const name_map *map, slice name) {
    if (!map->count) return -1;
    const struct name_slot *slot = slot_for(map, name, hash_of(name));
    return slot->hash ? slot->number : -1;
}

void name_map_free(name_map *map) {
    mem_free(map->slots);
    *map = (name_map){0};
}
