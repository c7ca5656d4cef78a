/* Brings files into the cache. A blob gets its name only once its size and hash are right. */
#pragma once

#include "hub/listing.h"

/* Makes sure that the snapshot has each wanted file that `filter` accepts; NULL accepts all. If the
 * disk has no room for them all, it fetches none. */
keel_status download_wanted(http_client *client, const hub_settings *settings,
                            const hub_listing *listing, bool (*filter)(const char *path),
                            keel_error *err);
