/* Large zeroed allocations, in huge pages where the system has them. */
#pragma once

#include "base/common.h"

#define HUGE_PAGE (2 * MIB)

/* Addresses with no memory behind them, in whole and aligned huge pages. NULL on failure. */
void *pages_reserve(size_t size);
void pages_unreserve(void *start, size_t size);

/* Aligned to 64 bytes or more. NULL on failure. */
void *pages_allocate(size_t size);
void pages_free(void *data, size_t size);
