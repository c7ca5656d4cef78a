/* The half of file.h that writes. */
#include "os/file.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "os/draft.h"
#include "os/tree.h"

struct atomic_file {
    draft_file draft;
    uint64_t size;
    strbuf path;
};

/* The final rename would replace a device such as /dev/null, or the link /dev/stdout. */
static keel_status check_replaceable(const char *path, keel_error *err) {
    struct stat info;
    if (stat(path, &info) != 0)
        return errno == ENAMETOOLONG || !*path ? FAIL_FILE(err, "create", path) : KEEL_OK;
    char target[32];
    bool is_stream = link_read(path, target, sizeof target) &&
                     slice_starts_with(slice_of(target), slice_of("/proc/self/fd/"));
    if (S_ISREG(info.st_mode) && !is_stream) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO, "give the path of an ordinary file",
                "cannot write %s: it is a folder, a pipe or a device", path);
}

keel_status atomic_file_create(const char *path, atomic_file **file, keel_error *err) {
    TRY(check_replaceable(path, err));
    atomic_file *made = NEW(atomic_file);
    if (!made) return FAIL_MEMORY(err, path);
    keel_status status = draft_file_open(path, &made->draft, err);
    strbuf_puts(&made->path, path);
    if (made->path.failed) status = FAIL_MEMORY(err, path);
    if (status == KEEL_OK)
        *file = made;
    else
        atomic_file_discard(made);
    return status;
}

keel_status atomic_file_write_at(atomic_file *file, uint64_t offset, const void *data, size_t size,
                                 keel_error *err) {
    return descriptor_write_at(file->draft.descriptor, file->path.data, offset, data, size, err);
}

keel_status atomic_file_write(atomic_file *file, const void *data, size_t size, keel_error *err) {
    TRY(atomic_file_write_at(file, file->size, data, size, err));
    file->size += size;
    return KEEL_OK;
}

keel_status atomic_file_commit(atomic_file *file, keel_error *err) {
    keel_status status = draft_file_keep(&file->draft, file->path.data, err);
    atomic_file_discard(file);
    return status;
}

void atomic_file_discard(atomic_file *file) {
    if (!file) return;
    draft_file_close(&file->draft);
    strbuf_free(&file->path);
    mem_free(file);
}

keel_status file_write(const char *path, const slice *parts, size_t count, keel_error *err) {
    atomic_file *file;
    TRY(atomic_file_create(path, &file, err));
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < count && status == KEEL_OK; i++)
        status = atomic_file_write(file, parts[i].data, parts[i].size, err);
    if (status == KEEL_OK) return atomic_file_commit(file, err);
    atomic_file_discard(file);
    return status;
}

keel_status atomic_file_check(const char *path, keel_error *err) {
    atomic_file *trial = NULL;
    keel_status status = atomic_file_create(path, &trial, err);
    atomic_file_discard(trial);
    return status;
}
