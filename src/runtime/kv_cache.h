/* Which KV pages each sequence holds, and which prefixes the pages hold. It touches no device.
 *
 * There is a list of pools. Every 32 tokens of a sequence have a page in the first, POOL_FULL, and
 * a partner in each later pool while they are within its window. A page that is full never changes,
 * so sequences may share it, and it stays cached after its last holder has gone, until it is taken
 * for other tokens.
 *
 * A recurrent state exists only for a sequence's end, and a window's pages are soon taken again. So
 * a few full pages also have a snapshot, which holds the state and the windows at their end. */
#pragma once

#include "model/model.h"
#include "runtime/snapshots.h"
#include "runtime/state_slots.h"
#include "text/token.h"

enum { MAX_POOLS = 4 };

/* The size of a pool, from the shape's tokens, sequences, table_pages and snapshots. Any sequences
 * whose lengths add up to a table's then fit, and no pool runs short before POOL_FULL does. */
size_t kv_pool_pages(const forward_shape *shape, size_t window);

/* Sets the shape's page counts, for a model with this window, or none. */
void kv_choose_pages(size_t context, size_t window, forward_shape *shape);

/* What a page of POOL_FULL holds. A prefix number stands for all the tokens up to a page's end. */
typedef struct {
    token_id tokens[PAGE_TOKENS];
    uint64_t parent, prefix; /* of the page before, or the scope; and its own */
    bool listed;             /* it is full, and can be found */
    int32_t next;            /* in its hash chain */
    int32_t snapshot;        /* at its end, while it is listed; or NO_SNAPSHOT */
} page_contents;

typedef struct {
    size_t window; /* zero for POOL_FULL, which keeps every token */
    page_pool pages;
    int32_t *tables; /* table_pages entries for each sequence */
    /* A window's pool pairs its pages with the listed pages of POOL_FULL. */
    int32_t *partner_of_full, *full_of_partner;
    int32_t *saved; /* for each snapshot, the pages of its window */
} kv_pool;

typedef struct {
    size_t length;         /* of the tokens that were accepted */
    size_t reserved;       /* tokens after those, which have pages */
    bool has_ids;          /* the reserved tokens do */
    uint32_t scope;        /* it finds only the pages that were made in this */
    int32_t last_snapshot; /* the nearest before its end, those of the reserved tokens included */
    uint64_t restarts;     /* how often it was emptied */
    size_t marked_end;     /* the furthest place that kv_mark was given */
} kv_sequence;

/* Read-only to its users. */
typedef struct {
    size_t table_pages, pool_count, sequence_count;
    kv_pool pools[MAX_POOLS];
    kv_sequence *sequences;

    page_contents *contents;
    int32_t *chains; /* as many as POOL_FULL has pages */
    uint64_t last_prefix;

    bool is_recurrent;
    state_slots states;
    snapshot_table snapshots;
    uint8_t *marks; /* for each entry of the page tables, a snapshot_reason for the page's end */
    uint64_t clock; /* the tokens accepted so far */
} kv_cache;

/* `windows` has one for each pool after the first. False if out of memory. Free it either way. */
bool kv_init(kv_cache *kv, const forward_shape *shape, const size_t *windows, size_t window_count);
void kv_free(kv_cache *kv);

static inline size_t kv_free_pages(const kv_cache *kv) {
    return (size_t)kv->pools[POOL_FULL].pages.free_count;
}

/* Of POOL_FULL, for `count` more tokens. */
size_t kv_pages_needed(const kv_cache *kv, size_t sequence, size_t count);

/* Takes the pages for `count` more tokens; the caller has seen that enough are free. If `tokens` is
 * NULL, the pages are never reused. All that is reserved at once must fit in the shape's tokens. */
void kv_reserve(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count);

/* Asks for a snapshot from which to resume at `length` tokens, or up to a page before. It holds
 * until the sequence is emptied. A sequence's last full page needs no mark. */
void kv_mark(kv_cache *kv, size_t sequence, size_t length, snapshot_reason reason);

/* Chooses the snapshots to take among the reserved tokens. Call it once every sequence of the step
 * has reserved its own. */
void kv_plan_snapshots(kv_cache *kv, size_t sequence);

/* For a recurrent model, as slots_describe, with the snapshots. */
void kv_describe_run(const kv_cache *kv, size_t sequence, size_t first_row, recurrent_run *run,
                     recurrent_mark *marks);

/* Keeps at most `count` of the reserved tokens, and gives back the pages of the rest; see also
 * slots_accept. Only this lists a page for reuse, or lets go of one that the window has passed. */
void kv_accept(kv_cache *kv, size_t sequence, size_t count);

/* Where a reserved position is stored. */
int32_t kv_slot(const kv_cache *kv, size_t pool, size_t sequence, size_t position);

/* The token at a position that is accepted or reserved. */
token_id kv_token(const kv_cache *kv, size_t sequence, size_t position);

void kv_clear(kv_cache *kv, size_t sequence);

/* For an empty sequence. */
void kv_set_scope(kv_cache *kv, size_t sequence, uint32_t scope);

/* Gives an empty sequence the longest start of `tokens` from which it can go on. If more
 * pages than that are cached, it marks where they end. */
void kv_reuse(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count);

/* Where a snapshot lies. These and kv_import are for a cache with at most one window. */
typedef struct {
    int32_t slot; /* or NO_PAGE */
    const int32_t *window;
    size_t window_count;
} snapshot_contents;

snapshot_contents kv_snapshot_contents(const kv_cache *kv, int32_t index);

/* Each fills in what belongs to page `index` of a prompt, and returns false if it cannot. */
typedef struct {
    bool (*read_page)(void *user, size_t index, int32_t page);
    bool (*read_snapshot)(void *user, size_t index, snapshot_contents contents); /* or NULL */
    void *user;
} kv_source;

/* Adds to the cache what it lacks of the first `pages` pages of `tokens`, and a snapshot at their
 * end, as far as it can. It works in an empty sequence, and leaves that empty. */
void kv_import(kv_cache *kv, size_t sequence, const token_id *tokens, size_t pages,
               const kv_source *source);
