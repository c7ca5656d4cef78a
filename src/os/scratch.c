#include "os/scratch.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "os/draft.h"
#include "os/file.h"
#include "os/tree.h"

keel_status scratch_open(const char *beside, scratch_file *file, keel_error *err) {
    draft_file draft;
    keel_status status = draft_file_open(beside, &draft, err);
    *file = (scratch_file){NO_HANDLE, beside};
    if (status == KEEL_OK) {
        file->handle = draft.handle;
        draft.handle = NO_HANDLE;
    }
    draft_file_close(&draft);
    return status;
}

void scratch_close(scratch_file *file) {
    handle_close(file->handle);
    file->handle = NO_HANDLE;
}

keel_status scratch_write(scratch_file *file, uint64_t offset, const void *data, size_t size,
                          keel_error *err) {
    return handle_write_at(file->handle, file->beside, offset, data, size, err);
}

keel_status scratch_read(scratch_file *file, uint64_t offset, void *data, size_t size,
                         keel_error *err) {
    size_t got;
    bool has_read = handle_read_at(file->handle, offset, data, size, &got);
    if (has_read && got == size) return KEEL_OK;
    if (has_read) errno = EIO;
    return FAIL_FILE(err, "read the draft of", file->beside);
}

uint64_t scratch_free_space(const scratch_file *file) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(base_name(file->beside) - file->beside),
             file->beside);
    return folder_free_space(folder);
}
