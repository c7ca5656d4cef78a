#include "os/draft.h"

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

keel_status draft_file_keep(draft_file *draft, const char *path, keel_error *err) {
    if (fsync(draft->descriptor) != 0 || !take_name(draft) || rename(draft->name.data, path) != 0)
        return FAIL_FILE(err, "write", path);
    draft->is_named = false;
    return KEEL_OK;
}

void draft_file_close(draft_file *draft) {
    if (draft->is_named) unlink(draft->name.data);
    if (draft->descriptor >= 0) close(draft->descriptor);
    strbuf_free(&draft->name);
}
