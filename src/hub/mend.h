/* Finds damage in the cache. What is damaged gets another name, so that it is fetched or made
 * again. It is not removed, since the user may have edited it. */
#pragma once

#include "hub/listing.h"

/* Hashing weights at every start would be slow, so unless `hashes_all` is set, a wanted file from
 * Git LFS is hashed only if it is a GGUF file that does not open. */
keel_status mend_wanted(const hub_settings *settings, const hub_listing *listing, bool hashes_all,
                        keel_error *err);

/* `key` is as from cache_conversion. */
keel_status mend_conversion(const hub_settings *settings, const char *path, const hex_digest *key,
                            keel_error *err);
