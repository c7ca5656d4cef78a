/* One repository's folder in huggingface_hub's cache:
 *
 *   models--OWNER--NAME/blobs/HASH               a file's bytes; HASH.incomplete while they arrive
 *                       snapshots/COMMIT/PATH    a relative link to a blob
 *                       refs/REVISION            a COMMIT
 *                       keel/vN/KEY/NAME.gguf    keel's conversions, which that package ignores
 *                       keel/verified-v1/        see hub/record.h
 *   .locks/models--OWNER--NAME/HASH.lock
 */
#pragma once

#include "hub/listing.h"
#include "os/tree.h"

path_text cache_in_repo(const hub_settings *settings, const char *path);
path_text cache_blob(const hub_settings *settings, const hub_file *file, const char *suffix);

/* `path` may be empty, for the folder. */
path_text cache_snapshot(const hub_settings *settings, const hub_listing *listing,
                         const char *path);

/* Where a file's bytes are: in its blob, or without symbolic links, in the snapshot. */
path_text cache_stored(const hub_settings *settings, const hub_listing *listing,
                       const hub_file *file);

/* Where the wanted files' conversion goes. It depends on their hashes and not on the commit, so a
 * new README costs no conversion. `version` is the converter's, and `key` names its lock. */
path_text cache_conversion(const hub_settings *settings, const hub_listing *listing,
                           file_filter filter, const char *type, int version, hex_digest *key);

/* Appends the path of every conversion of the repository, each ending in NUL. */
keel_status cache_conversions(const hub_settings *settings, strbuf *paths, keel_error *err);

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

keel_status cache_set_ref(const hub_settings *settings, const hub_listing *listing,
                          keel_error *err);

/* Appends the cached commits that may stand for the revision, each ending in NUL. For main, these
 * are its own and then, from newest to oldest, those that no other branch or tag names. */
keel_status cache_commits(const hub_settings *settings, strbuf *commits, keel_error *err);

/* Lists a snapshot, sorted. A conversion outlives the blobs it was made from, so files other than
 * GGUF are listed even if only their links are left. */
keel_status cache_list(const hub_settings *settings, const char *commit, hub_listing *listing,
                       keel_error *err);

/* Where the projector of a conversion is. Its name keeps it from being listed as a model. */
path_text cache_projector_of(const char *conversion);
