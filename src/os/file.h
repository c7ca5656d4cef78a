/* Reading files whole, and writing them atomically. */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"

typedef struct {
    const uint8_t *data; /* NULL for an empty file */
    size_t size;
} file_map;

keel_status file_map_open(const char *path, file_map *map, keel_error *err);
void file_map_close(file_map *map);

/* Advice on part of a file_map, and on no other memory: it is about to be read, or it need not stay
 * resident. The bytes stay readable either way. */
void file_map_will_read(const void *data, size_t size);
void file_map_done_with(const void *data, size_t size);

/* Starts to read part of a file_map from the disk, and does not wait. */
void file_map_read_ahead(const void *data, size_t size);

/* Appends a file or a pipe to `contents`. More than `limit` bytes is an error. */
keel_status file_read(const char *path, size_t limit, strbuf *contents, keel_error *err);
keel_status file_read_stdin(size_t limit, strbuf *contents, keel_error *err);

bool file_exists(const char *path);
bool file_is_folder(const char *path);

/* The first file of that name in the folders of $PATH. False, with `path` undefined, if none. */
bool find_on_path(const char *name, char *path, size_t capacity);

/* Whether both paths lead to one existing file, through any links. */
bool file_is_same(const char *path, const char *other);

/* Fills `err` from errno, with a remedy that suits it. `action` is a verb such as "read". */
void file_error(keel_error *err, const char *action, const char *path);
#define FAIL_FILE(err, action, path) (file_error(err, action, path), KEEL_ERROR_IO)

/* A file that takes its name only once it is whole and on disk. It replaces whatever has that
 * name, a link included, which suits a cache. For a path that a user gave, see output_file_create.
 */
typedef struct atomic_file atomic_file;

keel_status atomic_file_create(const char *path, atomic_file **file, keel_error *err);
keel_status atomic_file_write(atomic_file *file, const void *data, size_t size, keel_error *err);

/* Writes over bytes that are already there. */
keel_status atomic_file_write_at(atomic_file *file, uint64_t offset, const void *data, size_t size,
                                 keel_error *err);

/* Each of these frees `file`. Discarding NULL does nothing. */
keel_status atomic_file_commit(atomic_file *file, keel_error *err);
void atomic_file_discard(atomic_file *file);

/* Writes a whole file atomically, from these parts in turn. */
keel_status file_write(const char *path, const slice *parts, size_t count, keel_error *err);

/* Call this before the work, for a path that a user gave: whether a file could be made there now.
 * An existing one is an error unless `force` is set. It leaves nothing behind. */
keel_status output_file_check(const char *path, bool force, keel_error *err);

/* An atomic file at such a path, through any links. With `force` it takes the place, owner and mode
 * of an existing file. Without, a file that is there at the commit is an error, and both are kept.
 */
keel_status output_file_create(const char *path, bool force, atomic_file **file, keel_error *err);
keel_status output_file_write(const char *path, bool force, const slice *parts, size_t count,
                              keel_error *err);
