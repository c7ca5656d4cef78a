#include "runtime/page_pool.h"

#include "base/alloc.h"

bool page_pool_init(page_pool *pool, size_t count) {
    int32_t ring = (int32_t)count + 1;
    *pool = (page_pool){NEW_ARRAY(pool_page, ring), ring - 1, ring - 1};
    if (!pool->pages) return false;
    for (int32_t i = 0; i < ring; i++)
        pool->pages[i] = (pool_page){.before = (i + ring - 1) % ring, .after = (i + 1) % ring};
    return true;
}

void page_pool_free(page_pool *pool) {
    mem_free(pool->pages);
}

int32_t page_take(page_pool *pool) {
    int32_t page = pool->pages[pool->count].after;
    page_hold(pool, page);
    return page;
}

void page_hold(page_pool *pool, int32_t page) {
    pool_page *entry = &pool->pages[page];
    if (entry->holders++ > 0) return;
    pool->pages[entry->before].after = entry->after;
    pool->pages[entry->after].before = entry->before;
    pool->free_count--;
}

void page_release(page_pool *pool, int32_t page, bool worth_keeping) {
    pool_page *entry = &pool->pages[page];
    if (--entry->holders > 0) return;
    entry->before = worth_keeping ? pool->pages[pool->count].before : pool->count;
    entry->after = pool->pages[entry->before].after;
    pool->pages[entry->before].after = page;
    pool->pages[entry->after].before = page;
    pool->free_count++;
}
