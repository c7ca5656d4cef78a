#pragma once

#include "os/pages.h"

/* Addresses with no memory behind them, in whole and aligned huge pages. NULL on failure. */
void *pages_reserve(size_t size);
void pages_unreserve(void *start, size_t size);
