/* A new file beside another. It has no name, so a process that is killed leaves nothing; or, where
 * the file system cannot do that, a hidden one that no other process would choose. */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"

typedef struct {
    int descriptor;
    strbuf name;
    bool is_named;
} draft_file;

/* `beside` need not exist, and the errors name it. Close the draft even after a failure. */
keel_status draft_file_open(const char *beside, draft_file *draft, keel_error *err);

/* Puts it on disk, and then at `path`. If a file is there and may not be replaced, the draft stays
 * beside it under the name that the error gives. */
keel_status draft_file_keep(draft_file *draft, const char *path, bool may_replace, keel_error *err);

/* One that was not kept is gone. */
void draft_file_close(draft_file *draft);
