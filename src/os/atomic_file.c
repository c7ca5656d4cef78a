/* The half of file.h that writes. */
#include "os/file.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "os/draft.h"
#include "os/tree.h"

struct atomic_file {
    draft_file draft;
    uint64_t size;
    strbuf path;
    bool may_replace;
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
    return descriptor_write_at(file->draft.descriptor, file->path.data, offset, data, size, err);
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

/* Unlike realpath, this reaches a target that does not exist yet. */
static keel_status follow_links(const char *path, strbuf *target, keel_error *err) {
    enum { MAX_LINKS = 40 };
    char next[PATH_MAX];
    strbuf_puts(target, path);
    for (int links = 0; !target->failed && link_read(target->data, next, sizeof next); links++) {
        if (links == MAX_LINKS) {
            errno = ELOOP;
            return FAIL_FILE(err, "create", path);
        }
        TRY(check_replaceable(target->data, err));
        const char *slash = strrchr(target->data, '/');
        strbuf_truncate(target, slash && next[0] != '/' ? (size_t)(slash + 1 - target->data) : 0);
        strbuf_puts(target, next);
    }
    return target->failed ? FAIL_MEMORY(err, path) : KEEL_OK;
}

/* Only root may give a file away, and some file systems have no modes, so neither must succeed.
 * The old group's rights do not pass to another group. */
static void copy_owner_and_mode(const struct stat *old, int descriptor) {
    bool has_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                     fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    fchmod(descriptor, old->st_mode & (S_IRWXU | (has_group ? S_IRWXG : 0) | S_IRWXO));
}

keel_status output_file_create(const char *path, bool force, atomic_file **file, keel_error *err) {
    TRY(check_replaceable(path, err));
    struct stat old;
    bool exists = stat(path, &old) == 0;
    /* This includes a link that the kernel refuses to follow, such as another user's in /tmp. */
    if (!exists && errno != ENOENT) return FAIL_FILE(err, "create", path);
    strbuf target = {0};
    keel_status status = follow_links(path, &target, err);
    if (status == KEEL_OK) status = atomic_file_create(target.data, file, err);
    strbuf_free(&target);
    TRY(status);
    (*file)->may_replace = force;
    if (exists && force) copy_owner_and_mode(&old, (*file)->draft.descriptor);
    return KEEL_OK;
}

keel_status output_file_write(const char *path, bool force, const slice *parts, size_t count,
                              keel_error *err) {
    atomic_file *file;
    TRY(output_file_create(path, force, &file, err));
    return write_and_commit(file, parts, count, err);
}

keel_status output_file_check(const char *path, bool force, keel_error *err) {
    TRY(check_replaceable(path, err));
    if (!force && file_exists(path))
        return FAIL(err, KEEL_ERROR_IO, "give another path, or add --force to replace it",
                    "%s already exists", path);
    atomic_file *trial = NULL;
    keel_status status = output_file_create(path, force, &trial, err);
    atomic_file_discard(trial);
    return status;
}
