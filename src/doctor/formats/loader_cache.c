#include "doctor/formats/loader_cache.h"

enum { OLD_HEADER = 16, OLD_ENTRY = 12, HEADER = 48, ENTRY = 24 };

bool loader_cache_entry(slice cache, size_t index, const char **name, const char **path) {
    /* Before glibc 2.32, a table in an older format came first. */
    if (slice_starts_with(cache, slice_of("ld.so-1.7.0")))
        cache =
            slice_from(cache, round_up(OLD_HEADER + little_endian(cache, 12, 4) * OLD_ENTRY, 8));
    if (!slice_starts_with(cache, slice_of("glibc-ld.so.cache1.1")) ||
        index >= little_endian(cache, 20, 4))
        return false;
    slice entry = slice_from(cache, HEADER + index * ENTRY),
          key = slice_from(cache, little_endian(entry, 4, 4)),
          value = slice_from(cache, little_endian(entry, 8, 4));
    if (entry.size < ENTRY || !memchr(key.data, 0, key.size) || !memchr(value.data, 0, value.size))
        return false;
    *name = little_endian(entry, 16, 8) ? "" : key.data;
    *path = value.data;
    return true;
}
