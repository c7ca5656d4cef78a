#include "runtime/kv_cache.h"

#include "base/alloc.h"
#include "base/random.h"

static size_t pages_for(size_t tokens) {
    return ceil_div(tokens, PAGE_TOKENS);
}

void kv_choose_pages(size_t context, size_t window, forward_shape *shape) {
    shape->table_pages = pages_for(context);
    /* Each sequence may end in a page that is part empty, and its window may start in one. */
    size_t full = shape->table_pages + shape->sequences - 1;
    size_t windowed = shape->sequences * (pages_for(window) + 2) + pages_for(shape->tokens);
    shape->pool_pages[POOL_FULL] = full;
    shape->pool_pages[POOL_WINDOW] = window ? MIN(windowed, full) : 0;
}

static int32_t *new_page_list(size_t count) {
    int32_t *list = NEW_ARRAY(int32_t, count);
    for (size_t i = 0; list && i < count; i++) list[i] = NO_PAGE;
    return list;
}

bool kv_init(kv_cache *kv, const forward_shape *shape, size_t window) {
    /* The prefix numbers below these stand for the empty start of each scope. */
    *kv =
        (kv_cache){.window = window, .table_pages = shape->table_pages, .last_prefix = UINT32_MAX};
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++) {
        kv->tables[pool] = new_page_list(shape->sequences * shape->table_pages);
        kv->partners[pool] = new_page_list(shape->pool_pages[pool]);
        if (!kv->tables[pool] || !kv->partners[pool] ||
            !page_pool_init(&kv->pools[pool], shape->pool_pages[pool]))
            return false;
    }
    kv->lengths = NEW_ARRAY(int32_t, shape->sequences);
    kv->scopes = NEW_ARRAY(uint32_t, shape->sequences);
    kv->contents = NEW_ARRAY(page_contents, shape->pool_pages[POOL_FULL]);
    kv->chains = new_page_list(shape->pool_pages[POOL_FULL]);
    return kv->lengths && kv->scopes && kv->contents && kv->chains;
}

void kv_free(kv_cache *kv) {
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++) {
        page_pool_free(&kv->pools[pool]);
        mem_free(kv->tables[pool]);
        mem_free(kv->partners[pool]);
    }
    mem_free(kv->lengths);
    mem_free(kv->scopes);
    mem_free(kv->contents);
    mem_free(kv->chains);
}

static int32_t *table_of(const kv_cache *kv, pool_kind pool, size_t sequence) {
    return kv->tables[pool] + sequence * kv->table_pages;
}

/* The first page that the token after `length` tokens sees in a windowed layer. */
static size_t window_start(const kv_cache *kv, size_t length) {
    return length < kv->window ? 0 : (length + 1 - kv->window) / PAGE_TOKENS;
}

/* The list of full pages */

/* The link that leads to the page with these contents, or that ends its chain. */
static int32_t *find_link(kv_cache *kv, uint64_t parent, const token_id *tokens) {
    uint64_t hash = mix_bits(parent);
    for (size_t i = 0; i < PAGE_TOKENS; i++) hash = mix_bits(hash + (uint32_t)tokens[i]);
    int32_t *link = &kv->chains[hash % (uint64_t)kv->pools[POOL_FULL].count];
    while (*link != NO_PAGE) {
        page_contents *page = &kv->contents[*link];
        if (page->parent == parent && !memcmp(page->tokens, tokens, sizeof page->tokens)) break;
        link = &page->next;
    }
    return link;
}

static void part_from_partner(kv_cache *kv, pool_kind pool, int32_t page) {
    int32_t partner = kv->partners[pool][page];
    if (partner == NO_PAGE) return;
    kv->partners[pool][page] = NO_PAGE;
    kv->partners[pool == POOL_FULL ? POOL_WINDOW : POOL_FULL][partner] = NO_PAGE;
}

static void unlist(kv_cache *kv, int32_t page) {
    page_contents *contents = &kv->contents[page];
    if (!contents->listed) return;
    *find_link(kv, contents->parent, contents->tokens) = contents->next;
    contents->listed = false;
    part_from_partner(kv, POOL_FULL, page);
}

/* A page that was computed again replaces the old one, whose partner may be gone. It inherits the
 * prefix number, so that the pages after the old one can still be found. */
static void list_full_page(kv_cache *kv, size_t sequence, size_t index) {
    const int32_t *table = table_of(kv, POOL_FULL, sequence);
    int32_t page = table[index];
    page_contents *contents = &kv->contents[page];
    contents->parent = index ? kv->contents[table[index - 1]].prefix : kv->scopes[sequence];
    int32_t *link = find_link(kv, contents->parent, contents->tokens);
    contents->prefix = *link == NO_PAGE ? ++kv->last_prefix : kv->contents[*link].prefix;
    if (*link != NO_PAGE) unlist(kv, *link);
    contents->next = *link;
    contents->listed = true;
    *link = page;
    if (!kv->window) return;
    int32_t partner = table_of(kv, POOL_WINDOW, sequence)[index];
    kv->partners[POOL_FULL][page] = partner;
    kv->partners[POOL_WINDOW][partner] = page;
}

/* Sequences */

/* The last goes first, so that it is evicted first: a page is of no use without those before it. */
static void release_pages(kv_cache *kv, pool_kind pool, size_t sequence, size_t first, size_t end) {
    int32_t *table = table_of(kv, pool, sequence);
    for (size_t i = end; i-- > first;) {
        int32_t page = table[i];
        if (page == NO_PAGE) continue;
        bool cached =
            pool == POOL_FULL ? kv->contents[page].listed : kv->partners[pool][page] != NO_PAGE;
        page_release(&kv->pools[pool], page, cached);
        table[i] = NO_PAGE;
    }
}

size_t kv_pages_needed(const kv_cache *kv, size_t sequence, size_t count) {
    size_t length = kv->lengths[sequence];
    return pages_for(length + count) - pages_for(length);
}

void kv_reserve(kv_cache *kv, size_t sequence, size_t count) {
    size_t length = kv->lengths[sequence];
    for (size_t i = pages_for(length); i < pages_for(length + count); i++) {
        int32_t page = page_take(&kv->pools[POOL_FULL]);
        unlist(kv, page);
        table_of(kv, POOL_FULL, sequence)[i] = page;
        if (!kv->window) continue;
        page = page_take(&kv->pools[POOL_WINDOW]);
        part_from_partner(kv, POOL_WINDOW, page);
        table_of(kv, POOL_WINDOW, sequence)[i] = page;
    }
}

void kv_commit(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count) {
    size_t start = kv->lengths[sequence], end = start + count;
    const int32_t *table = table_of(kv, POOL_FULL, sequence);
    for (size_t position = start; tokens && position < end; position++) {
        size_t index = position / PAGE_TOKENS, place = position % PAGE_TOKENS;
        kv->contents[table[index]].tokens[place] = tokens[position - start];
        if (place == PAGE_TOKENS - 1) list_full_page(kv, sequence, index);
    }
    kv->lengths[sequence] = (int32_t)end;
    if (!kv->window) return;
    /* One at a time, so that those furthest behind the window are evicted first. */
    for (size_t i = window_start(kv, start); i < window_start(kv, end); i++)
        release_pages(kv, POOL_WINDOW, sequence, i, i + 1);
}

void kv_roll_back(kv_cache *kv, size_t sequence, size_t count) {
    size_t length = kv->lengths[sequence];
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        release_pages(kv, pool, sequence, pages_for(length), pages_for(length + count));
}

int32_t kv_slot(const kv_cache *kv, pool_kind pool, size_t sequence, size_t position) {
    int32_t page = table_of(kv, pool, sequence)[position / PAGE_TOKENS];
    return page * PAGE_TOKENS + (int32_t)(position % PAGE_TOKENS);
}

void kv_clear(kv_cache *kv, size_t sequence) {
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        release_pages(kv, pool, sequence, 0, pages_for(kv->lengths[sequence]));
    kv->lengths[sequence] = 0;
}

void kv_set_scope(kv_cache *kv, size_t sequence, uint32_t scope) {
    kv->scopes[sequence] = scope;
}

void kv_reuse(kv_cache *kv, size_t sequence, const token_id *tokens, size_t count) {
    int32_t *table = table_of(kv, POOL_FULL, sequence);
    size_t limit = MIN(count / PAGE_TOKENS, kv->table_pages);
    size_t found = 0, usable = 0, partnered_from = 0;
    for (uint64_t prefix = kv->scopes[sequence]; found < limit;) {
        int32_t page = *find_link(kv, prefix, tokens + found * PAGE_TOKENS);
        if (page == NO_PAGE) break;
        prefix = kv->contents[page].prefix;
        table[found++] = page;
        /* A sequence can go on from here only if the whole window before it is still cached. */
        if (kv->window && kv->partners[POOL_FULL][page] == NO_PAGE) partnered_from = found;
        if (partnered_from <= window_start(kv, found * PAGE_TOKENS)) usable = found;
    }
    for (size_t i = usable; i < found; i++) table[i] = NO_PAGE;

    size_t length = usable * PAGE_TOKENS;
    for (size_t i = 0; i < usable; i++) {
        page_hold(&kv->pools[POOL_FULL], table[i]);
        if (!kv->window || i < window_start(kv, length)) continue;
        int32_t partner = kv->partners[POOL_FULL][table[i]];
        page_hold(&kv->pools[POOL_WINDOW], partner);
        table_of(kv, POOL_WINDOW, sequence)[i] = partner;
    }
    kv->lengths[sequence] = (int32_t)length;
}
