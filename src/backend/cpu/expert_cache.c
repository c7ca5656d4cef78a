#include "backend/cpu/expert_cache.h"

#include "backend/cpu/weights.h"
#include "os/file.h"

/* A use counts for half as much after about 90 steps. */
#define KEPT_EACH_STEP (1 - 1.0f / 128)
/* Below this it is forgotten, long before the number is subnormal. */
#define LEAST_USES 1e-6f

typedef struct {
    const void *in_file;
    uint8_t *packed; /* its slot, or NULL */
    float uses;
    bool in_step;
} cached_expert;

struct expert_cache {
    packed_shape shape;
    bool in_file_map;
    size_t count;
    cached_expert experts[];
};

static size_t slots_at(size_t experts) {
    return round_up(sizeof(expert_cache) + experts * sizeof(cached_expert), MEMORY_ALIGNMENT);
}

static size_t slot_bytes(const packed_shape *shape) {
    return round_up(shape->panels * shape->panel_bytes, MEMORY_ALIGNMENT);
}

size_t expert_cache_bytes(const packed_shape *shape, size_t experts, uint64_t room) {
    return slots_at(experts) + (size_t)MIN(room / slot_bytes(shape), experts) * slot_bytes(shape);
}

static bool pack_expert(const expert_cache *cache, const cached_expert *expert, thread_pool *pool) {
    weight_source one = {
        .matrices = 1, .data = &expert->in_file, .in_file_map = cache->in_file_map};
    return pack_weight(&one, &cache->shape, pool, expert->packed);
}

bool expert_cache_load(const weight_source *source, const packed_shape *shape, thread_pool *pool,
                       void *memory, size_t bytes) {
    expert_cache *cache = memory;
    *cache = (expert_cache){*shape, source->in_file_map, source->matrices};
    size_t first = slots_at(cache->count), slots = (bytes - first) / slot_bytes(shape);
    for (size_t i = 0; i < cache->count; i++)
        cache->experts[i] = (cached_expert){.in_file = source->data[i]};
    for (size_t i = 0; i < slots; i++) {
        if (i + 1 < slots) expert_cache_read_ahead(cache, i + 1);
        cache->experts[i].packed = (uint8_t *)memory + first + i * slot_bytes(shape);
        if (!pack_expert(cache, &cache->experts[i], pool)) return false;
    }
    return true;
}

expert_cache *expert_cache_of(const cpu_run *run, value_id weight) {
    return run->plan->homes[weight].layout.kind == LAYOUT_CACHED
               ? (expert_cache *)run->places[weight].data
               : NULL;
}

void expert_cache_begin_step(expert_cache *cache) {
    for (cached_expert *e = cache->experts; e < cache->experts + cache->count; e++) {
        e->uses = e->uses < LEAST_USES ? 0 : e->uses * KEPT_EACH_STEP;
        e->in_step = false;
    }
}

void expert_cache_count(expert_cache *cache, size_t expert, size_t uses) {
    cache->experts[expert].uses += (float)uses;
    cache->experts[expert].in_step = true;
}

void expert_cache_read_ahead(const expert_cache *cache, size_t expert) {
    if (cache->in_file_map && !cache->experts[expert].packed)
        file_map_read_ahead(cache->experts[expert].in_file,
                            cache->shape.rows * cache->shape.file_row_bytes);
}

void expert_cache_admit(expert_cache *cache, size_t expert, thread_pool *pool) {
    cached_expert *wanted = &cache->experts[expert], *least = NULL;
    if (wanted->packed) return;
    for (cached_expert *e = cache->experts; e < cache->experts + cache->count; e++)
        if (e->packed && !e->in_step && (!least || e->uses < least->uses)) least = e;
    if (!least || least->uses > wanted->uses) return;
    wanted->packed = least->packed;
    least->packed = NULL;
    /* A NaN reaches the results, as it does from the file. */
    pack_expert(cache, wanted, pool);
}

stored_matrix expert_cache_find(const expert_cache *cache, size_t expert) {
    const cached_expert *found = &cache->experts[expert];
    return (stored_matrix){found->packed ? found->packed : found->in_file, found->packed != NULL};
}
