/* glibc's /etc/ld.so.cache. */
#pragma once

#include "doctor/scan.h"

/* One entry, in the loader's order of preference. False past the last, or the first that is
 * damaged. Both strings point into `cache`. A build for particular processors has an empty name. */
bool loader_cache_entry(slice cache, size_t index, const char **name, const char **path);
