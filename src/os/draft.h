/* A new file beside another. It has no name, so a process that is killed leaves nothing; or, where
 * the file system cannot do that, a hidden one that no other process would choose. */
#pragma once

#include "base/strbuf.h"
#include "os/handle.h"

typedef struct {
    os_handle handle;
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

/* Refuses a path that a rename must not replace: a folder, a pipe or a device. */
keel_status draft_check_place(const char *path, keel_error *err);

/* Appends where `path` leads, which need not exist yet. */
keel_status draft_follow_links(const char *path, strbuf *target, keel_error *err);

/* The owner and the rights of the file at `path`, if there is one. */
void draft_file_take_rights(draft_file *draft, const char *path);

/* The error of draft_file_keep for a path that is taken. */
keel_status draft_fail_as_taken(const draft_file *draft, const char *path, keel_error *err);
