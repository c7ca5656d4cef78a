/* Finds damage in the cache. A file is hashed unless it is unchanged since it last was. What is
 * damaged gets another name, so that it is fetched or made again. It is not removed, since the user
 * may have edited it. */
#pragma once

#include "hub/listing.h"

/* Files that are absent pass. */
keel_status verify_wanted(const hub_settings *settings, const hub_listing *listing,
                          file_filter filter, keel_error *err);

/* The same for one file, whose lock the caller holds. */
keel_status verify_locked(const hub_settings *settings, const hub_listing *listing,
                          const hub_file *file, keel_error *err);

/* A conversion with no record is taken as it is, if it opens. `key` is as from cache_conversion, or
 * NULL if the caller holds that lock. */
keel_status verify_conversion(const hub_settings *settings, const char *path, const hex_digest *key,
                              keel_error *err);
