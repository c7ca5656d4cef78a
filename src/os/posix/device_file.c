#include "os/device_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

device_file_state device_file_try(const char *path, long *group) {
    struct stat info;
    bool is_there = stat(path, &info) == 0;
    if (group) *group = is_there ? (long)info.st_gid : -1;
    if (is_there && S_ISREG(info.st_mode) && !(info.st_mode & (info.st_mode >> 1) & 0222))
        return DEVICE_FILE_DENIED;
    int descriptor = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor >= 0) {
        close(descriptor);
        return DEVICE_FILE_OPENS;
    }
    switch (errno) {
    case ENOENT:
    case ENOTDIR:
        return DEVICE_FILE_ABSENT;
    case EACCES:
        return DEVICE_FILE_DENIED;
    case EPERM:
        return DEVICE_FILE_WITHHELD;
    case EROFS: /* only a plain file gives this */
        return DEVICE_FILE_OPENS;
    default:
        return DEVICE_FILE_BROKEN;
    }
}
