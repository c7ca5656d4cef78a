/* Brings files into the cache. A blob gets its name only once its size and hash are right. */
#pragma once

#include "hub/listing.h"

/* The bytes that the cache lacks. */
uint64_t download_size(const hub_settings *settings, const hub_listing *listing,
                       file_filter filter);

/* Makes sure that the snapshot has each file. If the disk has no room for them all, it fetches
 * none. */
keel_status download_wanted(http_client *client, const hub_settings *settings,
                            const hub_listing *listing, file_filter filter, keel_error *err);

/* Fetches part of a file, and keeps nothing. The name and size of `part` are filled in. */
keel_status download_range(http_client *client, const hub_settings *settings,
                           const hub_listing *listing, const hub_file *file, http_file part,
                           keel_error *err);
