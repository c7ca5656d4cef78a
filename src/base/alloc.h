/* Every heap allocation of keel's own goes through here, so that tests can fail each in turn. */
#pragma once

#include "base/common.h"

/* Zeroed. NULL on overflow or failure, and never for a size of zero. */
void *mem_alloc(size_t count, size_t size);
#define NEW(type) ((type *)mem_alloc(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)mem_alloc(count, sizeof(type)))

/* Zeroed, and aligned to a cache line. */
void *mem_alloc_aligned(size_t size);
void mem_free_aligned(void *memory);

char *mem_strdup(const char *string);
void mem_free(void *memory);

/* Makes room for `count` items in a growing array; new room is not zeroed. On failure it returns
 * false and leaves the array as it was. */
bool mem_reserve(void *items_address, size_t *capacity, size_t count, size_t size);
#define RESERVE(items, capacity, count) mem_reserve(&(items), &(capacity), count, sizeof *(items))

/* For tests: the nth allocation from now fails, once. Zero cancels it. Returns whether the fault
 * that was set before is still to come. */
bool mem_fail_nth(long nth);

/* Counts one allocation, for allocators outside this file. True if it must fail. */
bool mem_must_fail(void);
