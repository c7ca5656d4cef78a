/* The half of file.h that writes. */
#include "os/file.h"

#include "base/alloc.h"
#include "os/draft.h"

struct atomic_file {
    draft_file draft;
    uint64_t size;
    strbuf path;
    bool may_replace;
};

keel_status atomic_file_create(const char *path, atomic_file **file, keel_error *err) {
    TRY(draft_check_place(path, err));
    atomic_file *made = NEW(atomic_file);
    if (!made) return FAIL_MEMORY(err, path);
    made->may_replace = true;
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
    return handle_write_at(file->draft.handle, file->path.data, offset, data, size, err);
}

keel_status atomic_file_write(atomic_file *file, const void *data, size_t size, keel_error *err) {
    TRY(atomic_file_write_at(file, file->size, data, size, err));
    file->size += size;
    return KEEL_OK;
}

keel_status atomic_file_commit(atomic_file *file, keel_error *err) {
    keel_status status = draft_file_keep(&file->draft, file->path.data, file->may_replace, err);
    atomic_file_discard(file);
    return status;
}

void atomic_file_discard(atomic_file *file) {
    if (!file) return;
    draft_file_close(&file->draft);
    strbuf_free(&file->path);
    mem_free(file);
}

static keel_status write_and_commit(atomic_file *file, const slice *parts, size_t count,
                                    keel_error *err) {
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < count && status == KEEL_OK; i++)
        status = atomic_file_write(file, parts[i].data, parts[i].size, err);
    if (status == KEEL_OK) return atomic_file_commit(file, err);
    atomic_file_discard(file);
    return status;
}

keel_status file_write(const char *path, const slice *parts, size_t count, keel_error *err) {
    atomic_file *file;
    TRY(atomic_file_create(path, &file, err));
    return write_and_commit(file, parts, count, err);
}

keel_status output_file_create(const char *path, bool force, atomic_file **file, keel_error *err) {
    TRY(draft_check_place(path, err));
    strbuf target = {0};
    keel_status status = draft_follow_links(path, &target, err);
    if (status == KEEL_OK) status = atomic_file_create(target.data, file, err);
    strbuf_free(&target);
    TRY(status);
    (*file)->may_replace = force;
    if (force) draft_file_take_rights(&(*file)->draft, path);
    return KEEL_OK;
}

keel_status output_file_write(const char *path, bool force, const slice *parts, size_t count,
                              keel_error *err) {
    atomic_file *file;
    TRY(output_file_create(path, force, &file, err));
    return write_and_commit(file, parts, count, err);
}

keel_status output_file_check(const char *path, bool force, keel_error *err) {
    TRY(draft_check_place(path, err));
    if (!force && file_exists(path))
        return FAIL(err, KEEL_ERROR_IO, "give another path, or add --force to replace it",
                    "%s already exists", path);
    atomic_file *trial = NULL;
    keel_status status = output_file_create(path, force, &trial, err);
    atomic_file_discard(trial);
    return status;
}

keel_status draft_fail_as_taken(const draft_file *draft, const char *path, keel_error *err) {
    error_set(err, KEEL_ERROR_IO, "", "%s appeared while keel was working, and is left as it is",
              path);
    error_remedy(err, "keel's own result is in %s: rename it or delete it", draft->name.data);
    return KEEL_ERROR_IO;
}
