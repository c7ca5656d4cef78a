/* What a file in the cache held when it was last hashed, so that it is hashed again only once it
 * has changed. A record that cannot be read or written costs only time, so nothing else fails. */
#pragma once

#include "hub/digest.h"
#include "hub/settings.h"

typedef struct {
    hex_digest hash; /* empty if there is no record */
    uint64_t stamp;  /* from stamp_contents */
} file_record;

/* `path` is in the repository's folder. Of two records, this gives the one that has `stamp`. */
keel_status record_read(const hub_settings *settings, const char *path, uint64_t stamp,
                        file_record *record, keel_error *err);
keel_status record_write(const hub_settings *settings, const char *path, file_record record,
                         keel_error *err);
void record_discard(const hub_settings *settings, const char *path);

/* Other programs share the cache, so keel marks the files that it fetched, and removes no others.
 */
keel_status record_fetched(const hub_settings *settings, const char *path, keel_error *err);
bool was_fetched(const hub_settings *settings, const char *path);
