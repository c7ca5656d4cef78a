#include "base/alloc.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64 };

static atomic_long allocations_until_fault;

bool mem_fail_nth(long nth) {
    return atomic_exchange(&allocations_until_fault, nth) > 0;
}

bool mem_must_fail(void) {
    return atomic_load_explicit(&allocations_until_fault, memory_order_relaxed) > 0 &&
           atomic_fetch_sub(&allocations_until_fault, 1) == 1;
}

void *mem_alloc(size_t count, size_t size) {
    size_t bytes;
    if (!checked_mul(count, size, &bytes) || bytes > PTRDIFF_MAX || mem_must_fail()) return NULL;
    return calloc(1, bytes ? bytes : 1);
}

void *mem_alloc_aligned(size_t size) {
    if (size > PTRDIFF_MAX - CACHE_LINE || mem_must_fail()) return NULL;
    size = round_up(size ? size : 1, CACHE_LINE);
#ifdef _WIN32
    void *memory = _aligned_malloc(size, CACHE_LINE);
#else
    void *memory = aligned_alloc(CACHE_LINE, size);
#endif
    return memory ? memset(memory, 0, size) : NULL;
}

void mem_free_aligned(void *memory) {
#ifdef _WIN32
    _aligned_free(memory);
#else
    free(memory);
#endif
}

char *mem_strdup(const char *string) {
    size_t size = strlen(string) + 1;
    char *copy = mem_alloc(size, 1);
    return copy ? memcpy(copy, string, size) : NULL;
}

void mem_free(void *memory) {
    free(memory);
}

bool mem_reserve(void *items_address, size_t *capacity, size_t count, size_t size) {
    void *items;
    memcpy(&items, items_address, sizeof items);
    if (items && count <= *capacity) return true;
    size_t wanted = MAX(count, *capacity + *capacity / 2 + 8), bytes;
    if (!checked_mul(wanted, size, &bytes) || bytes > PTRDIFF_MAX || mem_must_fail()) return false;
    items = realloc(items, bytes);
    if (!items) return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = wanted;
    return true;
}
