#include "os/pages.h"

#include "base/alloc.h"
#include "os/windows/wide.h"

/* Large pages take a privilege that users do not have by default. */
void *pages_allocate(size_t size) {
    if (size < HUGE_PAGE) return mem_alloc_aligned(size);
    if (mem_must_fail()) return NULL;
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void pages_free(void *data, size_t size) {
    if (size < HUGE_PAGE)
        mem_free_aligned(data);
    else if (data)
        VirtualFree(data, 0, MEM_RELEASE);
}
