/* Folders, links and locks: what a cache that processes share is made of. */
#pragma once

#include "base/strbuf.h"
#include "os/handle.h"

/* The user's home folder, or NULL. */
const char *home_folder(void);

/* Where this system has programs keep their caches. False if it is unknown or does not fit. */
bool user_cache_folder(char *path, size_t capacity);

/* By a shell's rules for * and ?, in either case. */
bool name_matches(const char *pattern, const char *name);

/* False, with errno set, if it fails or is there already. */
bool folder_make(const char *path);

/* What follows the last folder. */
const char *base_name(const char *path);

/* Makes the folders that lead to `path`, up to its last '/'. */
keel_status make_parent_folders(const char *path, keel_error *err);

/* Appends each name in a folder, ending in NUL, in no order. An absent folder has none. */
keel_status folder_names(const char *folder, strbuf *names, keel_error *err);

/* Goes through names that each end in NUL, as folder_names leaves them. */
#define FOR_EACH_NAME(name, names)                                                                 \
    for (const char *(name) = strbuf_string(names); (name) < strbuf_string(names) + (names)->size; \
         (name) += strlen(name) + 1)

/* Bytes that this user can still write in `folder`; UINT64_MAX if the system does not say. */
uint64_t folder_free_space(const char *folder);

typedef struct {
    uint64_t size;
    int64_t modified; /* in seconds */
} file_facts;

/* Follows links. False if there is nothing there. */
bool file_examine(const char *path, file_facts *facts);

/* Both replace what is at `path`. Where the file system has no symbolic links, making one gives
 * KEEL_ERROR_UNSUPPORTED. */
keel_status file_move(const char *from, const char *path, keel_error *err);
keel_status link_create(const char *target, const char *path, keel_error *err);

/* A file that is absent, or cannot be removed, is left as it is. */
void file_discard(const char *path);

/* Removes a file or a link, if it is there. */
keel_status file_remove(const char *path, keel_error *err);

/* Removes a folder only if it is empty. */
void folder_discard(const char *path);

/* False if `path` is no symbolic link, or its target does not fit. */
bool link_read(const char *path, char *target, size_t capacity);

/* An advisory lock that ends with its process, and that Python's filelock respects. */
typedef struct {
    os_handle handle;
} file_lock;

/* Does not wait. On a file system that has no locks, every caller takes it. */
keel_status file_lock_try(const char *path, file_lock *lock, bool *taken, keel_error *err);
void file_lock_release(file_lock lock);

/* A file that keeps what was written if the process ends, so that another can go on from there. */
typedef struct {
    os_handle handle;
    const char *path; /* borrowed */
    uint64_t size;
} partial_file;

keel_status partial_file_open(const char *path, partial_file *file, keel_error *err);
keel_status partial_file_append(partial_file *file, const void *data, size_t size, keel_error *err);
keel_status partial_file_clear(partial_file *file, keel_error *err);

/* Puts it on disk, then gives it its final name. It still has to be closed. */
keel_status partial_file_finish(partial_file *file, const char *path, keel_error *err);

/* An empty file that was not finished is removed. */
void partial_file_close(partial_file *file);
