#include "runtime/kv_cache.h"

#include "base/alloc.h"
#include "base/random.h"

static size_t pages_for(size_t tokens) {
    return ceil_div(tokens, PAGE_TOKENS);
}

size_t kv_pool_pages(const forward_shape *shape, size_t window) {
    /* Each sequence may end in a page that is part empty, and its window may start in one. */
    size_t full = shape->table_pages + shape->sequences - 1;
    size_t windowed = shape->sequences * (pages_for(window) + 2) + pages_for(shape->tokens);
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
    return pool->partner_of_full && pool->full_of_partner;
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
    return kv->sequences && kv->contents && kv->chains;
}

void kv_free(kv_cache *kv) {
    for (kv_pool *pool = kv->pools; pool < kv->pools + kv->pool_count; pool++) {
        page_pool_free(&pool->pages);
        mem_free(pool->tables);
        mem_free(pool->partner_of_full);
        mem_free(pool->full_of_partner);
    }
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
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++)
        part_from_partner(pool, page);
}

/* A page that was computed again replaces the old one, whose partner may be gone. It inherits the
 * prefix number, so that the pages after the old one can still be found. */
static void list_full_page(kv_cache *kv, size_t sequence, size_t index) {
    const int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    int32_t page = table[index];
    page_contents *contents = &kv->contents[page];
    contents->parent =
        index ? kv->contents[table[index - 1]].prefix : kv->sequences[sequence].scope;
    int32_t *link = find_link(kv, contents->parent, contents->tokens);
    contents->prefix = *link == NO_PAGE ? ++kv->last_prefix : kv->contents[*link].prefix;
    if (*link != NO_PAGE) unlist(kv, *link);
    contents->next = *link;
    contents->listed = true;
    *link = page;
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
        int32_t partner = table_of(kv, pool, sequence)[index];
        pool->partner_of_full[page] = partner;
        pool->full_of_partner[partner] = page;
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
    for (kv_pool *pool = kv->pools; pool < kv->pools + kv->pool_count; pool++)
        release_pages(kv, pool, sequence, pages_for(length), pages_for(s->length + s->reserved));
    s->length = length;
    s->reserved = 0;
}

size_t kv_pages_needed(const kv_cache *kv, size_t sequence, size_t count) {
    size_t length = kv->sequences[sequence].length;
    return pages_for(length + count) - pages_for(length);
}

void kv_reserve(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count) {
    kv_sequence *s = &kv->sequences[sequence];
    int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    for (size_t i = pages_for(s->length); i < pages_for(s->length + count); i++) {
        table[i] = page_take(&kv->pools[POOL_FULL].pages);
        unlist(kv, table[i]);
        for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
            int32_t page = table_of(kv, pool, sequence)[i] = page_take(&pool->pages);
            part_from_partner(pool, pool->full_of_partner[page]);
        }
    }
    for (size_t i = 0, at = s->length; tokens && i < count; i++, at++)
        kv->contents[table[at / PAGE_TOKENS]].tokens[at % PAGE_TOKENS] = tokens[i];
    s->reserved = count;
    s->has_ids = tokens;
}

void kv_accept(kv_cache *kv, size_t sequence, size_t count) {
    const kv_sequence *s = &kv->sequences[sequence];
    size_t start = s->length, end = start + MIN(count, s->reserved);
    cut_to(kv, sequence, end);
    for (size_t i = start / PAGE_TOKENS; s->has_ids && i < end / PAGE_TOKENS; i++)
        list_full_page(kv, sequence, i);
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

void kv_clear(kv_cache *kv, size_t sequence) {
    cut_to(kv, sequence, 0);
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
        if (has_windows) usable = found;
    }
    for (size_t i = usable; i < found; i++) table[i] = NO_PAGE;
    return usable;
}

void kv_reuse(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count) {
    size_t usable =
        find_cached_pages(kv, sequence, tokens, MIN(count / PAGE_TOKENS, kv->table_pages));
    const int32_t *table = table_of(kv, &kv->pools[POOL_FULL], sequence);
    for (size_t i = 0; i < usable; i++) page_hold(&kv->pools[POOL_FULL].pages, table[i]);
    for (kv_pool *pool = kv->pools + 1; pool < kv->pools + kv->pool_count; pool++) {
        for (size_t i = window_start(pool, usable * PAGE_TOKENS); i < usable; i++) {
            int32_t partner = table_of(kv, pool, sequence)[i] = pool->partner_of_full[table[i]];
            page_hold(&pool->pages, partner);
        }
    }
    kv->sequences[sequence].length = usable * PAGE_TOKENS;
}
