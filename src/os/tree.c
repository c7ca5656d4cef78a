/* The part of tree.h that every system shares. */
#include "os/tree.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "os/file.h"
#include "os/paths.h"

const char *base_name(const char *path) {
    for (const char *separator; (separator = strpbrk(path, PATH_SEPARATORS));) path = separator + 1;
    return path;
}

keel_status make_parent_folders(const char *path, keel_error *err) {
    char folder[PATH_MAX];
    size_t size = (size_t)(base_name(path) - path);
    if (strlen(path) >= sizeof folder) {
        errno = ENAMETOOLONG;
        return FAIL_FILE(err, "create", path);
    }
    /* From the deepest folder that exists, since the start of a network path names none. */
    size_t end = size;
    for (; end; end--) {
        snprintf(folder, end + 1, "%s", path);
        if (strchr(PATH_SEPARATORS, path[end - 1]) && file_is_folder(folder)) break;
    }
    for (end++; end < size; end++) {
        if (!strchr(PATH_SEPARATORS, path[end])) continue;
        snprintf(folder, end + 1, "%s", path);
        if (!folder_make(folder) && errno != EEXIST) return FAIL_FILE(err, "create", folder);
    }
    return KEEL_OK;
}

void file_lock_release(file_lock lock) {
    handle_close(lock.handle);
}

keel_status partial_file_open(const char *path, partial_file *file, keel_error *err) {
    *file = (partial_file){.path = path};
    if (!handle_open(path, &file->handle)) return FAIL_FILE(err, "create", path);
    handle_size(file->handle, &file->size);
    return KEEL_OK;
}

/* Writing by offset, not appending, keeps two writers of the same bytes from harming each other. */
keel_status partial_file_append(partial_file *file, const void *data, size_t size,
                                keel_error *err) {
    TRY(handle_write_at(file->handle, file->path, file->size, data, size, err));
    file->size += size;
    return KEEL_OK;
}

keel_status partial_file_clear(partial_file *file, keel_error *err) {
    if (!handle_clear(file->handle)) return FAIL_FILE(err, "write", file->path);
    file->size = 0;
    return KEEL_OK;
}

keel_status partial_file_finish(partial_file *file, const char *path, keel_error *err) {
    if (!handle_sync(file->handle)) return FAIL_FILE(err, "write", file->path);
    TRY(file_move(file->path, path, err));
    file->path = NULL;
    return KEEL_OK;
}

void partial_file_close(partial_file *file) {
    uint64_t size;
    if (file->path && handle_size(file->handle, &size) && size == 0) file_discard(file->path);
    handle_close(file->handle);
}
