/* Large zeroed allocations, in huge pages where the system has them. */
#pragma once

#include <stddef.h>

/* Aligned to 64 bytes or more. NULL on failure. */
void *pages_allocate(size_t size);
void pages_free(void *data, size_t size);
