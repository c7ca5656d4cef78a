#include "os/posix/pages.h"

#include <sys/mman.h>

#include "base/alloc.h"

void *pages_reserve(size_t size) {
    size = round_up(size, HUGE_PAGE);
    char *mapped = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    size_t lead = -(uintptr_t)mapped % HUGE_PAGE;
    if (lead) munmap(mapped, lead);
    munmap(mapped + lead + size, HUGE_PAGE - lead);
    return mapped + lead;
}

void pages_unreserve(void *start, size_t size) {
    if (start) munmap(start, round_up(size, HUGE_PAGE));
}

/* Sizes below a huge page come from the heap, where sanitizers can see past their ends. */
void *pages_allocate(size_t size) {
    if (size < HUGE_PAGE) return mem_alloc_aligned(size);
    if (size > PTRDIFF_MAX || mem_must_fail()) return NULL;
    size = round_up(size, HUGE_PAGE);
    void *data = pages_reserve(size);
    if (!data || mprotect(data, size, PROT_READ | PROT_WRITE) != 0) {
        pages_unreserve(data, size);
        return NULL;
    }
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

void pages_free(void *data, size_t size) {
    if (size < HUGE_PAGE)
        mem_free_aligned(data);
    else
        pages_unreserve(data, size);
}
