/* One repository's folder in huggingface_hub's cache:
 *
 *   models--OWNER--NAME/blobs/HASH               a file's bytes; HASH.incomplete while they arrive
 *                       snapshots/COMMIT/PATH    a relative link to a blob
 *                       refs/main                a COMMIT
 *                       keel/vN/KEY/NAME.gguf    keel's conversions, which that package ignores
 *   .locks/models--OWNER--NAME/HASH.lock
 */
#pragma once

#include "hub/listing.h"
#include "os/tree.h"

hub_path cache_blob(const hub_settings *settings, const hub_file *file, const char *suffix);

/* `path` may be empty, for the folder. */
hub_path cache_snapshot(const hub_settings *settings, const hub_listing *listing, const char *path);

/* Where the wanted files' conversion goes. It depends on their hashes and not on the commit, so a
 * new README costs no conversion. `key` names its lock. */
hub_path cache_conversion(const hub_settings *settings, const hub_listing *listing,
                          const char *type, hex_digest *key);

/* Waits until no other process holds the lock of this name. */
keel_status cache_lock(const hub_settings *settings, const char *name, file_lock *lock,
                       keel_error *err);

/* Starts the hash of `file` with the first `size` bytes at `path`. If there are fewer, it lowers
 * `size`. */
keel_status cache_hash(const hub_settings *settings, const hub_file *file, const char *path,
                       uint64_t *size, digest *hash, keel_error *err);

/* Puts a file, whose blob is there, in the snapshot. */
keel_status cache_link(const hub_settings *settings, const hub_listing *listing,
                       const hub_file *file, keel_error *err);

keel_status cache_set_main(const hub_settings *settings, const hub_listing *listing,
                           keel_error *err);

/* Appends the cached commits, each ending in NUL: main's first, then from newest to oldest. */
keel_status cache_commits(const hub_settings *settings, strbuf *commits, keel_error *err);

/* Lists a snapshot, sorted. A conversion outlives the blobs it was made from, so files other than
 * GGUF are listed even if only their links are left. */
keel_status cache_list(const hub_settings *settings, const char *commit, hub_listing *listing,
                       keel_error *err);
