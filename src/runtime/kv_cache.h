/* Which KV pages each sequence holds, and which prefixes the pages hold. It touches no device.
 *
 * Every 32 tokens of a sequence have a page in POOL_FULL, and while they are within its window, a
 * partner in POOL_WINDOW. A page that is full never changes, so sequences may share it, and it
 * stays cached after its last holder has gone, until it is taken for other tokens. */
#pragma once

#include "model/model.h"
#include "runtime/page_pool.h"
#include "text/token.h"

/* Sets the shape's page counts from its tokens and sequences. Any sequences whose lengths add up to
 * `context` then fit, and POOL_WINDOW never runs short before POOL_FULL does. */
void kv_choose_pages(size_t context, size_t window, forward_shape *shape);

/* What a page of POOL_FULL holds. A prefix number stands for all the tokens up to a page's end. */
typedef struct {
    token_id tokens[PAGE_TOKENS];
    uint64_t parent, prefix; /* of the page before, or the scope; and its own */
    bool listed;             /* it is full, and can be found */
    int32_t next;            /* in its hash chain */
} page_contents;

/* Read-only to its users. */
typedef struct {
    size_t window, table_pages;
    page_pool pools[POOL_COUNT];
    int32_t *tables[POOL_COUNT]; /* table_pages entries for each sequence */
    int32_t *lengths;            /* committed tokens in each sequence */
    uint32_t *scopes;            /* a sequence finds only the pages that were made in its scope */

    int32_t *partners[POOL_COUNT]; /* for each listed page, and each partner of one */
    page_contents *contents;
    int32_t *chains; /* as many as POOL_FULL has pages */
    uint64_t last_prefix;
} kv_cache;

/* False if out of memory. Free it either way. */
bool kv_init(kv_cache *kv, const forward_shape *shape, size_t window);
void kv_free(kv_cache *kv);

/* Of POOL_FULL, for `count` more tokens. */
size_t kv_pages_needed(const kv_cache *kv, size_t sequence, size_t count);

/* Takes the pages for `count` more tokens; the caller has seen that enough are free. Follow it with
 * one of the next two, with the same count. Pages committed with no tokens are never reused. */
void kv_reserve(kv_cache *kv, size_t sequence, size_t count);
void kv_commit(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count);
void kv_roll_back(kv_cache *kv, size_t sequence, size_t count);

/* Where a reserved position is stored. */
int32_t kv_slot(const kv_cache *kv, pool_kind pool, size_t sequence, size_t position);

void kv_clear(kv_cache *kv, size_t sequence);

/* For an empty sequence. */
void kv_set_scope(kv_cache *kv, size_t sequence, uint32_t scope);

/* Gives an empty sequence the longest start of `tokens` that is cached. */
void kv_reuse(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count);
