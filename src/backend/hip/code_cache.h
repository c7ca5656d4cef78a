/* Compiled kernels on disk. A cache that cannot be read or written is an empty one, and so is a
 * NULL folder. */
#pragma once

#include "base/strbuf.h"

/* Appends the code that was stored under `stamp`, if it is whole. */
bool code_cache_read(const char *folder, uint64_t stamp, strbuf *code);
void code_cache_write(const char *folder, uint64_t stamp, slice code);
