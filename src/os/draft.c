#include "os/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/file.h"

#define OWN_DESCRIPTORS "/proc/self/fd/"

keel_status draft_file_open(const char *beside, draft_file *draft, keel_error *err) {
    *draft = (draft_file){.descriptor = -1};
    const char *slash = strrchr(beside, '/');
    strbuf *name = &draft->name;
    /* At first this names the folder. */
    strbuf_printf(name, "%.*s.", slash ? (int)(slash + 1 - beside) : 0, beside);
    if (!name->failed && file_exists(OWN_DESCRIPTORS))
        draft->descriptor = open(name->data, O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
    strbuf_printf(name, "keel-%016" PRIx64 ".part", fresh_bits());
    if (name->failed) return FAIL_MEMORY(err, beside);
    if (draft->descriptor >= 0) return KEEL_OK;
    draft->descriptor = open(name->data, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    draft->is_named = draft->descriptor >= 0;
    return draft->is_named ? KEEL_OK : FAIL_FILE(err, "create", beside);
}

/* A link cannot replace a file, so the draft takes its own name first. */
static bool take_name(draft_file *draft) {
    char own[32];
    snprintf(own, sizeof own, OWN_DESCRIPTORS "%d", draft->descriptor);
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
    if (fsync(draft->descriptor) != 0 || !take_name(draft)) return FAIL_FILE(err, "write", path);
    bool moved = may_replace ? rename(name, path) == 0 : rename_unless_taken(name, path);
    if (!moved && (may_replace || errno != EEXIST)) return FAIL_FILE(err, "write", path);
    draft->is_named = false;
    if (moved) return KEEL_OK;
    error_set(err, KEEL_ERROR_IO, "", "%s appeared while keel was working, and is left as it is",
              path);
    error_remedy(err, "keel's own result is in %s: rename it or delete it", name);
    return KEEL_ERROR_IO;
}

void draft_file_close(draft_file *draft) {
    if (draft->is_named) unlink(draft->name.data);
    if (draft->descriptor >= 0) close(draft->descriptor);
    strbuf_free(&draft->name);
}
