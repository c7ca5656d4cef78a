/* Large zeroed allocations, in huge pages where the system has them. */
#pragma once

#include "base/common.h"

#define HUGE_PAGE (2 * MIB)

/* Aligned to 64 bytes or more. NULL on failure. */
void *pages_allocate(size_t size);
void pages_free(void *data, size_t size);
