#include "os/scratch.h"

#include <errno.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "os/draft.h"
#include "os/file.h"

keel_status scratch_open(const char *beside, scratch_file *file, keel_error *err) {
    draft_file draft;
    keel_status status = draft_file_open(beside, &draft, err);
    *file = (scratch_file){-1, beside};
    if (status == KEEL_OK) {
        file->descriptor = draft.descriptor;
        draft.descriptor = -1;
    }
    draft_file_close(&draft);
    return status;
}

void scratch_close(scratch_file *file) {
    if (file->descriptor >= 0) close(file->descriptor);
    file->descriptor = -1;
}

keel_status scratch_write(scratch_file *file, uint64_t offset, const void *data, size_t size,
                          keel_error *err) {
    return descriptor_write_at(file->descriptor, file->beside, offset, data, size, err);
}

keel_status scratch_read(scratch_file *file, uint64_t offset, void *data, size_t size,
                         keel_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->descriptor, (char *)data + done, size - done, (off_t)(offset + done));
        if (got == 0) errno = EIO;
        if (got <= 0 && errno != EINTR) return FAIL_FILE(err, "read the draft of", file->beside);
        if (got > 0) done += (size_t)got;
    }
    return KEEL_OK;
}

uint64_t scratch_free_space(const scratch_file *file) {
    struct statvfs info;
    if (fstatvfs(file->descriptor, &info) != 0 || info.f_blocks == 0) return UINT64_MAX;
    return (uint64_t)info.f_bavail * info.f_frsize;
}
