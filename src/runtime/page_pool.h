/* Reference-counted page numbers. Pages that nobody holds wait in a queue to be taken again. */
#pragma once

#include "base/common.h"

enum { NO_PAGE = -1 };

typedef struct {
    int32_t holders;
    int32_t before, after; /* in the queue */
} pool_page;

typedef struct {
    pool_page *pages; /* and one more, which closes the queue into a ring */
    int32_t count, free_count;
} page_pool;

/* False if out of memory. */
bool page_pool_init(page_pool *pool, size_t count);
void page_pool_free(page_pool *pool);

/* Holds the page at the front of the queue, which is not empty. */
int32_t page_take(page_pool *pool);

void page_hold(page_pool *pool, int32_t page);

/* A page worth keeping joins the back of the queue, and any other the front. */
void page_release(page_pool *pool, int32_t page, bool worth_keeping);
