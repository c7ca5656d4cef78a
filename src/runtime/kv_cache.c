#include "runtime/kv_cache.h"

#include "base/alloc.h"
#include "base/random.h"

static size_t pages_for(size_t tokens) {
    return ceil_div(tokens, PAGE_TOKENS);
}

size_t kv_pool_pages(const forward_shape *shape, size_t window) {
    /* Each sequence may end in a page that is part empty, and its window may start in one. */
    size_t full = shape->table_pages + shape->sequences - 1;
    size_t windowed = shape->sequences * (pages_for(window) + 2) + pages_for(shape->tokens) +
                      shape->snapshots * pages_for(window);
    return window ? MIN(windowed, full) : full;
}

void kv_choose_pages(size_t context, size_t window, forward_shape *shape) {
    shape->table_pages = pages_for(context);
    shape->pool_pages[POOL_FULL] = kv_pool_pages(shape, 0);
    shape->pool_pages[POOL_WINDOW] = window ? kv_pool_pages(shape, window) : 0;
}

static int32_t *new_page_list(size_t count) {
    int32_t *list = NEW_ARRAY(int32_t, count);
    for (size_t i = 0; list && i < count; i++) list[i] = NO_PAGE;
    return list;
}

static bool add_pool(kv_cache *kv, const forward_shape *shape, size_t window) {
    kv_pool *pool = &kv->pools[kv->pool_count++];
    size_t pages = kv_pool_pages(shape, window);
    pool->window = window;
    pool->tables = new_page_list(shape->sequences * shape->table_pages);
    if (!pool->tables || !page_pool_init(&pool->pages, pages)) return false;
    if (!window) return true;
    pool->partner_of_full = new_page_list(kv_pool_pages(shape, 0));
    pool->full_of_partner = new_page_list(pages);
    pool->saved = new_page_list(shape->snapshots * pages_for(window));
    return pool->partner_of_full && pool->full_of_partner && pool->saved;
}

bool kv_init(kv_cache *kv, const forward_shape *shape, const size_t *windows, size_t window_count) {
    /* The prefix numbers below these stand for the empty start of each scope. */
    *kv = (kv_cache){.table_pages = shape->table_pages, .last_prefix = UINT32_MAX};
    if (!add_pool(kv, shape, 0)) return false;
    for (size_t i = 0; i < window_count; i++)
        if (!add_pool(kv, shape, windows[i])) return false;
    kv->sequences = NEW_ARRAY(kv_sequence, shape->sequences);
    kv->contents = NEW_ARRAY(page_contents, kv_pool_pages(shape, 0));
    kv->chains = new_page_list(kv_pool_pages(shape, 0));
    kv->snapshots =
        (snapshot_table){NEW_ARRAY(snapshot, shape->snapshots), (int32_t)shape->snapshots};
    kv->marks = NEW_ARRAY(uint8_t, shape->sequences * shape->table_pages);
    if (!kv->sequences || !kv->contents || !kv->chains || !kv->snapshots.items || !kv->marks)
        return false;
    for (size_t i = 0; i < shape->sequences; i++) kv->sequences[i].last_snapshot = NO_SNAPSHOT;
    kv->sequence_count = shape->sequences;
    kv->is_recurrent = shape->state_slots;
    return !kv->is_recurrent || slots_init(&kv->states, shape);
}

void kv_free(kv_cache *kv) {
    for (kv_pool *pool = kv->pools; pool < kv->pools + kv->pool_count; pool++) {
        page_pool_free(&pool->pages);
        mem_free(pool->tables);
        mem_free(pool->partner_of_full);
        mem_free(pool->full_of_partner);
        mem_free(pool->saved);
    }
    slots_free(&kv->states);
    mem_free(kv->snapshots.items);
    mem_free(kv->marks);
    mem_free(kv->sequences);
    mem_free(kv->contents);
    mem_free(kv->chains);
}

static int32_t *table_of(const kv_cache *kv, const kv_pool *pool, size_t sequence) {
    return pool->tables + sequence * kv->table_pages;
}

/* The first page that the token after `length` tokens sees through the pool's window. */
static size_t window_start(const kv_pool *pool, size_t length) {
    return length < pool->window ? 0 : (length + 1 - pool->window) / PAGE_TOKENS;
}

/* Snapshots */

/* The least that a snapshot must be worth for the time that it takes to save. */
static const double LEAST_WORTH = 0.25;

/* Its first entry is for page window_start(pool, length). */
static int32_t *saved_window(const kv_pool *pool, int32_t index) {
    return pool->saved + (size_t)index * pages_for(pool->window);
}

static size_t window_pages(const kv_pool *pool, size_t length) {
    return length / PAGE_TOKENS - window_start(pool, length);
}

static void drop_snapshot(kv_cache *kv, int32_t index) {
    const snapshot *s = &kv->snapshots.items[index];
    if (s->slot != NO_PAGE) page_release(&kv->states.slots, s->slot, false);
    if (s->page != NO_PAGE) {
        kv->contents[s->page].snapshot = NO_SNAPSHOT;
        for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
            const int32_t *pages = saved_window(pool, index);
            for (size_t i = 0; i < window_pages(pool, s->length); i++)
                page_release(&pool->pages, pages[i], pool->full_of_partner[pages[i]] != NO_PAGE);
        }
    }
    for (kv_sequence *each = kv->sequences; each < kv->sequences + kv->sequence_count; each++)
        if (each->last_snapshot == index) each->last_snapshot = s->before;
    snapshots_remove(&kv->snapshots, index);
}

/* Only snapshots can keep a window's pool, or the slots, from having one that is free. */
static void drop_least_snapshot(kv_cache *kv) {
    drop_snapshot(kv, snapshots_find_least(&kv->snapshots, kv->clock));
}

void kv_mark(kv_cache *kv, size_t sequence, size_t length, snapshot_reason reason) {
    size_t pages = length / PAGE_TOKENS;
    if (!pages || pages > kv->table_pages) return;
    uint8_t *mark = &kv->marks[sequence * kv->table_pages + pages - 1];
    *mark = MAX(*mark, (uint8_t)reason);
    kv->sequences[sequence].marked_end = MAX(kv->sequences[sequence].marked_end, length);
}

/* Takes it if there is room, or if those that must go for it are worth less at time `now`. */
static void plan_snapshot(kv_cache *kv, snapshot wanted, uint64_t now) {
    kv_sequence *s = &kv->sequences[wanted.sequence];
    const sequence_state *state = kv->is_recurrent ? &kv->states.sequences[wanted.sequence] : NULL;
    bool needs_slot = state && wanted.length != s->length + state->saved;
    int32_t index;
    for (;;) {
        wanted.before = s->last_snapshot;
        double worth = snapshot_worth(&kv->snapshots, &wanted, now);
        if (worth < LEAST_WORTH && wanted.reason != SNAPSHOT_LATEST) return;
        index = snapshots_find_free(&kv->snapshots);
        if (index != NO_SNAPSHOT && (!needs_slot || kv->states.slots.free_count)) break;
        int32_t least = snapshots_find_least(&kv->snapshots, now);
        if (least == NO_SNAPSHOT ||
            snapshot_worth(&kv->snapshots, &kv->snapshots.items[least], now) >= worth)
            return;
        drop_snapshot(kv, least);
    }
    if (needs_slot)
        wanted.slot = page_take(&kv->states.slots);
    else if (state)
        page_hold(&kv->states.slots, wanted.slot = state->next);
    kv->snapshots.items[s->last_snapshot = index] = wanted;
}

void kv_plan_snapshots(kv_cache *kv, size_t sequence) {
    const kv_sequence *s = &kv->sequences[sequence];
    if (!kv->snapshots.count || !s->has_ids) return;
    size_t end = s->length + s->reserved;
    /* Those early in a long prompt are judged as they will be at its end. */
    uint64_t now = kv->clock + MAX(end, s->marked_end) - s->length;
    for (size_t i = s->length / PAGE_TOKENS; i < end / PAGE_TOKENS; i++) {
        snapshot wanted = {.reason = kv->marks[sequence * kv->table_pages + i],
                           .length = (i + 1) * PAGE_TOKENS,
                           .page = NO_PAGE,
                           .slot = NO_PAGE,
                           .sequence = sequence};
        wanted.used_at = kv->clock + wanted.length - s->length;
        if (i + 1 == end / PAGE_TOKENS) wanted.reason = MAX(wanted.reason, SNAPSHOT_LATEST);
        if (wanted.reason != SNAPSHOT_NONE) plan_snapshot(kv, wanted, now);
    }
}

/* The planned snapshots end a sequence's chain. Gives `index` if it is one of them. */
static const snapshot *if_planned(const kv_cache *kv, int32_t index) {
    if (index == NO_SNAPSHOT || kv->snapshots.items[index].page != NO_PAGE) return NULL;
    return &kv->snapshots.items[index];
}

void kv_describe_run(const kv_cache *kv, size_t sequence, size_t first_row, recurrent_run *run,
                     recurrent_mark *marks) {
    const kv_sequence *s = &kv->sequences[sequence];
    slots_describe(&kv->states, sequence, first_row, s->reserved, run, marks);
    for (const snapshot *each = if_planned(kv, s->last_snapshot); each;
         each = if_planned(kv, each->before))
        marks[each->length - s->length - 1].slot = each->slot;
}

static void hang_snapshot(kv_cache *kv, int32_t index) {
    snapshot *s = &kv->snapshots.items[index];
    int32_t page = table_of(kv, &kv->pools[POOL_FULL], s->sequence)[s->length / PAGE_TOKENS - 1];
    int32_t old = kv->contents[page].snapshot;
    if (old != NO_SNAPSHOT) {
        s->reason = MAX(s->reason, kv->snapshots.items[old].reason);
        drop_snapshot(kv, old);
    }
    s->page = page;
    kv->contents[page].snapshot = index;
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
        const int32_t *pages = table_of(kv, pool, s->sequence) + window_start(pool, s->length);
        for (size_t i = 0; i < window_pages(pool, s->length); i++)
            page_hold(&pool->pages, saved_window(pool, index)[i] = pages[i]);
    }
}

/* The planned snapshots that are left are all among the accepted tokens. */
static void hang_snapshots(kv_cache *kv, size_t sequence) {
    int32_t index = kv->sequences[sequence].last_snapshot;
    if (!if_planned(kv, index)) return;
    for (; if_planned(kv, index); index = kv->snapshots.items[index].before)
        hang_snapshot(kv, index);
    if (index != NO_SNAPSHOT && kv->snapshots.items[index].reason == SNAPSHOT_LATEST)
        drop_snapshot(kv, index);
}

/* The list of full pages */

/* The link that leads to the page with these contents, or that ends its chain. */
static int32_t *find_link(kv_cache *kv, uint64_t parent, const token_id *tokens) {
    uint64_t hash = mix_bits(parent);
    for (size_t i = 0; i < PAGE_TOKENS; i++) hash = mix_bits(hash + (uint32_t)tokens[i]);
    int32_t *link = &kv->chains[hash % (uint64_t)kv->pools[POOL_FULL].pages.count];
    while (*link != NO_PAGE) {
        page_contents *page = &kv->contents[*link];
        if (page->parent == parent && !memcmp(page->tokens, tokens, sizeof page->tokens)) break;
        link = &page->next;
    }
    return link;
}

/* `full` may be NO_PAGE. */
static void part_from_partner(kv_pool *pool, int32_t full) {
    if (full == NO_PAGE || pool->partner_of_full[full] == NO_PAGE) return;
    pool->full_of_partner[pool->partner_of_full[full]] = NO_PAGE;
    pool->partner_of_full[full] = NO_PAGE;
}

static void unlist(kv_cache *kv, int32_t page) {
    page_contents *contents = &kv->contents[page];
    if (!contents->listed) return;
    *find_link(kv, contents->parent, contents->tokens) = contents->next;
    contents->listed = false;
    if (contents->snapshot != NO_SNAPSHOT) drop_snapshot(kv, contents->snapshot);
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++)
        part_from_partner(pool, page);
}

/* A page that was computed again replaces the old one, whose partner may be gone. It inherits the
 * snapshot, and the prefix number, so that the pages after the old one can still be found. */
static void list_full_page(kv_cache *kv, size_t sequence, size_t index) {
    const int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    int32_t page = table[index];
    page_contents *contents = &kv->contents[page];
    contents->parent =
        index ? kv->contents[table[index - 1]].prefix : kv->sequences[sequence].scope;
    int32_t *link = find_link(kv, contents->parent, contents->tokens);
    contents->prefix = *link == NO_PAGE ? ++kv->last_prefix : kv->contents[*link].prefix;
    contents->snapshot = NO_SNAPSHOT;
    if (*link != NO_PAGE) {
        contents->snapshot = kv->contents[*link].snapshot;
        if (contents->snapshot != NO_SNAPSHOT) kv->snapshots.items[contents->snapshot].page = page;
        kv->contents[*link].snapshot = NO_SNAPSHOT;
        unlist(kv, *link);
    }
    contents->next = *link;
    contents->listed = true;
    *link = page;
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
        int32_t partner = table_of(kv, pool, sequence)[index];
        pool->partner_of_full[page] = partner;
        if (partner != NO_PAGE) pool->full_of_partner[partner] = page;
    }
}

/* Sequences */

/* The last goes first, so that it is evicted first: a page is of no use without those before it. */
static void release_pages(kv_cache *kv, kv_pool *pool, size_t sequence, size_t first, size_t end) {
    int32_t *table = table_of(kv, pool, sequence);
    for (size_t i = end; i-- > first;) {
        int32_t page = table[i];
        if (page == NO_PAGE) continue;
        bool cached =
            pool->window ? pool->full_of_partner[page] != NO_PAGE : kv->contents[page].listed;
        page_release(&pool->pages, page, cached);
        table[i] = NO_PAGE;
    }
}

/* Drops the reserved tokens too. */
static void cut_to(kv_cache *kv, size_t sequence, size_t length) {
    kv_sequence *s = &kv->sequences[sequence];
    while (if_planned(kv, s->last_snapshot) &&
           kv->snapshots.items[s->last_snapshot].length > length)
        drop_snapshot(kv, s->last_snapshot);
    for (kv_pool *pool = kv->pools; pool < kv->pools + kv->pool_count; pool++)
        release_pages(kv, pool, sequence, pages_for(length), pages_for(s->length + s->reserved));
    s->length = length;
    s->reserved = 0;
}

size_t kv_pages_needed(const kv_cache *kv, size_t sequence, size_t count) {
    size_t length = kv->sequences[sequence].length;
    return pages_for(length + count) - pages_for(length);
}

static void take_window_page(kv_cache *kv, kv_pool *pool, size_t sequence, size_t index) {
    while (!pool->pages.free_count) drop_least_snapshot(kv);
    int32_t page = table_of(kv, pool, sequence)[index] = page_take(&pool->pages);
    part_from_partner(pool, pool->full_of_partner[page]);
}

void kv_reserve(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count) {
    kv_sequence *s = &kv->sequences[sequence];
    int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    for (size_t i = pages_for(s->length); i < pages_for(s->length + count); i++) {
        table[i] = page_take(&kv->pools[POOL_FULL].pages);
        unlist(kv, table[i]);
        for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++)
            take_window_page(kv, pool, sequence, i);
    }
    for (size_t i = 0, at = s->length; tokens && i < count; i++, at++)
        kv->contents[table[at / PAGE_TOKENS]].tokens[at % PAGE_TOKENS] = tokens[i];
    s->reserved = count;
    s->has_ids = tokens;
    if (!kv->is_recurrent || !count) return;
    while (slots_need_one(&kv->states, sequence, count) && !kv->states.slots.free_count)
        drop_least_snapshot(kv);
    slots_reserve(&kv->states, sequence, count);
}

void kv_accept(kv_cache *kv, size_t sequence, size_t count) {
    const kv_sequence *s = &kv->sequences[sequence];
    count = MIN(count, s->reserved);
    if (kv->is_recurrent) count = slots_accept(&kv->states, sequence, count);
    size_t start = s->length, end = start + count;
    kv->clock += count;
    cut_to(kv, sequence, end);
    for (size_t i = start / PAGE_TOKENS; s->has_ids && i < end / PAGE_TOKENS; i++)
        list_full_page(kv, sequence, i);
    hang_snapshots(kv, sequence);
    /* One at a time, so that those furthest behind the window are evicted first. */
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
        for (size_t i = window_start(pool, start); i < window_start(pool, end); i++)
            release_pages(kv, pool, sequence, i, i + 1);
    }
}

int32_t kv_slot(const kv_cache *kv, size_t pool, size_t sequence, size_t position) {
    int32_t page = table_of(kv, &kv->pools[pool], sequence)[position / PAGE_TOKENS];
    return page * PAGE_TOKENS + (int32_t)(position % PAGE_TOKENS);
}

token_id kv_token(const kv_cache *kv, size_t sequence, size_t position) {
    int32_t page = table_of(kv, &kv->pools[POOL_FULL], sequence)[position / PAGE_TOKENS];
    return kv->contents[page].tokens[position % PAGE_TOKENS];
}

void kv_clear(kv_cache *kv, size_t sequence) {
    kv_sequence *s = &kv->sequences[sequence];
    cut_to(kv, sequence, 0);
    if (kv->is_recurrent) slots_restart(&kv->states, sequence, NO_PAGE);
    memset(kv->marks + sequence * kv->table_pages, 0, s->marked_end / PAGE_TOKENS);
    s->marked_end = 0;
    s->restarts++;
    s->last_snapshot = NO_SNAPSHOT;
}

void kv_set_scope(kv_cache *kv, size_t sequence, uint32_t scope) {
    kv->sequences[sequence].scope = scope;
}

/* Puts the cached pages into an empty sequence's table, and returns how many it can use. */
static size_t find_cached_pages(kv_cache *kv, size_t sequence, const token_id *tokens,
                                size_t limit) {
    int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    size_t found = 0, usable = 0, partnered_from[MAX_POOLS] = {0};
    for (uint64_t prefix = kv->sequences[sequence].scope; found < limit;) {
        int32_t page = *find_link(kv, prefix, tokens + found * PAGE_TOKENS);
        if (page == NO_PAGE) break;
        prefix = kv->contents[page].prefix;
        table[found++] = page;
        /* A sequence can go on from here only if each window before it is still cached. */
        bool has_windows = true;
        for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
            size_t *from = &partnered_from[pool - kv->pools];
            if (pool->partner_of_full[page] == NO_PAGE) *from = found;
            has_windows &= *from <= window_start(pool, found * PAGE_TOKENS);
        }
        if (kv->contents[page].snapshot != NO_SNAPSHOT || (has_windows && !kv->is_recurrent))
            usable = found;
    }
    if (usable < found) kv_mark(kv, sequence, found * PAGE_TOKENS, SNAPSHOT_PARTING);
    for (size_t i = usable; i < found; i++) table[i] = NO_PAGE;
    return usable;
}

/* Links the snapshots on the pages that a sequence starts with, and gives the one at their end, or
 * NO_SNAPSHOT. A prompt's end that it goes past was only the end of a message. */
static int32_t pass_snapshots(kv_cache *kv, size_t sequence, size_t pages) {
    const int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    int32_t *last = &kv->sequences[sequence].last_snapshot, index = NO_SNAPSHOT;
    for (size_t i = 0; i < pages; i++) {
        index = kv->contents[table[i]].snapshot;
        if (index == NO_SNAPSHOT) continue;
        snapshot *s = &kv->snapshots.items[index];
        bool is_resumed = i + 1 == pages;
        if (s->reason == SNAPSHOT_LATEST || (s->reason == SNAPSHOT_END && !is_resumed))
            s->reason = SNAPSHOT_MESSAGE;
        if (is_resumed) s->used_at = kv->clock;
        s->before = *last;
        *last = index;
    }
    return index;
}

void kv_reuse(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count) {
    size_t usable =
        find_cached_pages(kv, sequence, tokens, MIN(count / PAGE_TOKENS, kv->table_pages));
    const int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    for (size_t i = 0; i < usable; i++) page_hold(&kv->pools[POOL_FULL].pages, table[i]);
    int32_t saved = pass_snapshots(kv, sequence, usable);
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
        size_t first = window_start(pool, usable * PAGE_TOKENS);
        for (size_t i = first; i < usable; i++) {
            int32_t *partner = &pool->partner_of_full[table[i]];
            if (*partner == NO_PAGE) {
                *partner = saved_window(pool, saved)[i - first];
                pool->full_of_partner[*partner] = table[i];
            }
            page_hold(&pool->pages, table_of(kv, pool, sequence)[i] = *partner);
        }
    }
    if (kv->is_recurrent && usable)
        slots_restart(&kv->states, sequence, kv->snapshots.items[saved].slot);
    kv->sequences[sequence].length = usable * PAGE_TOKENS;
}

/* Work from elsewhere */

snapshot_contents kv_snapshot_contents(const kv_cache *kv, int32_t index) {
    const snapshot *s = &kv->snapshots.items[index];
    if (kv->pool_count == 1) return (snapshot_contents){.slot = s->slot};
    const kv_pool *pool = &kv->pools[POOL_WINDOW];
    const int32_t *pages = s->page == NO_PAGE
                               ? table_of(kv, pool, s->sequence) + window_start(pool, s->length)
                               : saved_window(pool, index);
    return (snapshot_contents){s->slot, pages, window_pages(pool, s->length)};
}

static bool import_page(kv_cache *kv, size_t sequence, const token_id *tokens, size_t index,
                        const kv_source *source) {
    page_pool *pages = &kv->pools[POOL_FULL].pages;
    int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    uint64_t parent = index ? kv->contents[table[index - 1]].prefix : kv->sequences[sequence].scope;
    int32_t page = *find_link(kv, parent, tokens);
    if (page != NO_PAGE) {
        page_hold(pages, table[index] = page);
        return true;
    }
    if (!pages->free_count) return false;
    unlist(kv, page = table[index] = page_take(pages));
    if (!source->read_page(source->user, index, page)) return false;
    memcpy(kv->contents[page].tokens, tokens, sizeof kv->contents[page].tokens);
    list_full_page(kv, sequence, index);
    return true;
}

static void import_snapshot(kv_cache *kv, size_t sequence, size_t pages, const kv_source *source) {
    size_t length = pages * PAGE_TOKENS;
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++)
        for (size_t i = window_start(pool, length); i < pages; i++)
            take_window_page(kv, pool, sequence, i);
    /* It is about to be used, so any other may go for it. */
    while (snapshots_find_free(&kv->snapshots) == NO_SNAPSHOT ||
           (kv->is_recurrent && !kv->states.slots.free_count))
        drop_least_snapshot(kv);
    plan_snapshot(kv,
                  (snapshot){.reason = SNAPSHOT_END,
                             .length = length,
                             .used_at = kv->clock,
                             .page = NO_PAGE,
                             .slot = NO_PAGE,
                             .sequence = sequence},
                  kv->clock);
    int32_t index = kv->sequences[sequence].last_snapshot;
    if (source->read_snapshot(source->user, pages - 1, kv_snapshot_contents(kv, index)))
        hang_snapshot(kv, index);
}

void kv_import(kv_cache *kv, size_t sequence, const token_id *tokens, size_t pages,
               const kv_source *source) {
    kv->sequences[sequence].reserved = pages * PAGE_TOKENS;
    size_t done = 0;
    while (done < pages && import_page(kv, sequence, tokens + done * PAGE_TOKENS, done, source))
        done++;
    if (done == pages && source->read_snapshot) import_snapshot(kv, sequence, pages, source);
    kv_clear(kv, sequence);
}
