/* A stack of experts that does not fit in memory. The most used ones are kept packed, in slots, and
 * the rest stay in the file. A product gives the same bits from either. */
#pragma once

#include "backend/cpu/task.h"

/* It lies at the start of the weight's device memory, and changes as steps run. */
typedef struct expert_cache expert_cache;

/* The bytes of a cache with as many slots as `room` holds. */
size_t expert_cache_bytes(const packed_shape *shape, size_t experts, uint64_t room);

/* Makes a cache in `bytes` at `memory`, with the first experts in its slots. False if one of them
 * holds a NaN or an infinity. */
bool expert_cache_load(const weight_source *source, const packed_shape *shape, thread_pool *pool,
                       void *memory, size_t bytes);

/* NULL if the weight has another layout, or is on another device. */
expert_cache *expert_cache_of(const cpu_run *run, value_id weight);

/* A step begins, and then says how many of its tokens use each expert that it needs. */
void expert_cache_begin_step(expert_cache *cache);
void expert_cache_count(expert_cache *cache, size_t expert, size_t uses);

/* Starts to read an expert from the disk, if it is in no slot. */
void expert_cache_read_ahead(const expert_cache *cache, size_t expert);

/* Packs an expert in place of the least used one, unless that is used more, or in this step. */
void expert_cache_admit(expert_cache *cache, size_t expert, thread_pool *pool);

stored_matrix expert_cache_find(const expert_cache *cache, size_t expert);
