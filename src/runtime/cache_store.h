/* How a store outside an engine, such as disk_cache.h, keeps the engine's cached work. */
#pragma once

#include "runtime/engine.h"
#include "runtime/kv_cache.h"

typedef struct {
    const model *m;
    kv_cache *kv;
    const forward_pass *pass;
    const state_set *states;
} cache_view;

cache_view engine_cache(engine *e);

typedef struct {
    /* Called by engine_reuse, once the sequence has what memory holds. It may give it more. */
    void (*restore)(void *user, size_t sequence, const token_id *tokens, size_t count);
    /* Called when a sequence has accepted tokens. */
    void (*save)(void *user, size_t sequence);
    void *user;
} cache_store;

void engine_set_store(engine *e, cache_store store);
