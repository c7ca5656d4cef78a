#include "os/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/file.h"
#include "os/tree.h"

#define OWN_DESCRIPTORS "/proc/self/fd/"

keel_status draft_file_open(const char *beside, draft_file *draft, keel_error *err) {
    *draft = (draft_file){.handle = NO_HANDLE};
    const char *slash = strrchr(beside, '/');
    strbuf *name = &draft->name;
    /* At first this names the folder. */
    strbuf_printf(name, "%.*s.", slash ? (int)(slash + 1 - beside) : 0, beside);
    if (!name->failed && file_exists(OWN_DESCRIPTORS))
        draft->handle = open(name->data, O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
    strbuf_printf(name, "keel-%016" PRIx64 ".part", fresh_bits());
    if (name->failed) return FAIL_MEMORY(err, beside);
    if (draft->handle >= 0) return KEEL_OK;
    draft->handle = open(name->data, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    draft->is_named = draft->handle >= 0;
    return draft->is_named ? KEEL_OK : FAIL_FILE(err, "create", beside);
}

/* A link cannot replace a file, so the draft takes its own name first. */
static bool take_name(draft_file *draft) {
    char own[32];
    snprintf(own, sizeof own, OWN_DESCRIPTORS "%d", (int)draft->handle);
    if (!draft->is_named)
        draft->is_named = linkat(AT_FDCWD, own, AT_FDCWD, draft->name.data, AT_SYMLINK_FOLLOW) == 0;
    return draft->is_named;
}

/* Fails with EEXIST if `path` is taken. NFS has only the second way, and some FUSE mounts have
 * only the third, which alone leaves a moment for another writer. */
static bool rename_unless_taken(const char *from, const char *path) {
    if (renameat2(AT_FDCWD, from, AT_FDCWD, path, RENAME_NOREPLACE) == 0) return true;
    if (errno == EEXIST) return false;
    if (link(from, path) == 0) {
        unlink(from);
        return true;
    }
    if (!file_exists(path)) return rename(from, path) == 0;
    errno = EEXIST;
    return false;
}

keel_status draft_file_keep(draft_file *draft, const char *path, bool may_replace,
                            keel_error *err) {
    const char *name = draft->name.data;
    if (!handle_sync(draft->handle) || !take_name(draft)) return FAIL_FILE(err, "write", path);
    bool moved = may_replace ? rename(name, path) == 0 : rename_unless_taken(name, path);
    if (!moved && (may_replace || errno != EEXIST)) return FAIL_FILE(err, "write", path);
    draft->is_named = false;
    return moved ? KEEL_OK : draft_fail_as_taken(draft, path, err);
}

void draft_file_close(draft_file *draft) {
    if (draft->is_named) unlink(draft->name.data);
    handle_close(draft->handle);
    strbuf_free(&draft->name);
}

/* The final rename would replace a device such as /dev/null, or the link /dev/stdout. */
keel_status draft_check_place(const char *path, keel_error *err) {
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

/* Unlike realpath, this reaches a target that does not exist yet. */
keel_status draft_follow_links(const char *path, strbuf *target, keel_error *err) {
    enum { MAX_LINKS = 40 };
    char next[PATH_MAX];
    /* This includes a link that the kernel refuses to follow, such as another user's in /tmp. */
    if (stat(path, &(struct stat){0}) != 0 && errno != ENOENT)
        return FAIL_FILE(err, "create", path);
    strbuf_puts(target, path);
    for (int links = 0; !target->failed && link_read(target->data, next, sizeof next); links++) {
        if (links == MAX_LINKS) {
            errno = ELOOP;
            return FAIL_FILE(err, "create", path);
        }
        TRY(draft_check_place(target->data, err));
        const char *slash = strrchr(target->data, '/');
        strbuf_truncate(target, slash && next[0] != '/' ? (size_t)(slash + 1 - target->data) : 0);
        strbuf_puts(target, next);
    }
    return target->failed ? FAIL_MEMORY(err, path) : KEEL_OK;
}

/* Only root may give a file away, and some file systems have no modes, so neither must succeed.
 * The old group's rights do not pass to another group. */
void draft_file_take_rights(draft_file *draft, const char *path) {
    struct stat old;
    if (stat(path, &old) != 0) return;
    int descriptor = (int)draft->handle;
    bool has_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                     fchown(descriptor, (uid_t)-1, old.st_gid) == 0;
    fchmod(descriptor, old.st_mode & (S_IRWXU | (has_group ? S_IRWXG : 0) | S_IRWXO));
}
