#include "os/handle.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"

bool handle_open(const char *path, os_handle *opened) {
    *opened = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    return *opened != NO_HANDLE;
}

void handle_close(os_handle file) {
    if (file != NO_HANDLE) close((int)file);
}

static uint64_t file_size_limit(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

keel_status handle_write_at(os_handle file, const char *path, uint64_t offset, const void *data,
                            size_t size, keel_error *err) {
    for (size_t done = 0; done < size;) {
        /* Such a write would raise SIGXFSZ, which ends a host that does not expect it. */
        if (offset + done >= file_size_limit()) {
            errno = EFBIG;
            return FAIL_FILE(err, "write", path);
        }
        ssize_t wrote =
            pwrite((int)file, (const char *)data + done, size - done, (off_t)(offset + done));
        if (wrote < 0 && errno != EINTR) return FAIL_FILE(err, "write", path);
        if (wrote > 0) done += (size_t)wrote;
    }
    return KEEL_OK;
}

bool handle_read_at(os_handle file, uint64_t offset, void *data, size_t size, size_t *got) {
    for (*got = 0; *got < size;) {
        ssize_t more = pread((int)file, (char *)data + *got, size - *got, (off_t)(offset + *got));
        if (more == 0) break;
        if (more < 0 && errno != EINTR) return false;
        if (more > 0) *got += (size_t)more;
    }
    return true;
}

bool handle_size(os_handle file, uint64_t *size) {
    struct stat info;
    if (fstat((int)file, &info) != 0) return false;
    *size = (uint64_t)info.st_size;
    return true;
}

bool handle_clear(os_handle file) {
    return ftruncate((int)file, 0) == 0;
}

bool handle_sync(os_handle file) {
    return fsync((int)file) == 0;
}
