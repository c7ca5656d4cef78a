#include "os/private_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/tree.h"

keel_status private_folder_make(const char *path, keel_error *err) {
    TRY(make_parent_folders(path, err));
    if (mkdir(path, 0700) != 0 && errno != EEXIST) return FAIL_FILE(err, "make", path);
    errno = ENOTDIR;
    if (!file_is_folder(path) || access(path, W_OK | X_OK) != 0)
        return FAIL_FILE(err, "write in", path);
    return KEEL_OK;
}

keel_status private_file_create(const char *path, private_file *file, keel_error *err) {
    unlink(path);
    *file = (private_file){open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), path, 0};
    return file->handle >= 0 ? KEEL_OK : FAIL_FILE(err, "create", path);
}

bool private_file_open(const char *path, private_file *file) {
    *file = (private_file){open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), path, 0};
    if (file->handle < 0) return false;
    struct stat facts;
    if (fstat((int)file->handle, &facts) == 0 && S_ISREG(facts.st_mode) &&
        facts.st_uid == geteuid())
        return true;
    private_file_close(file);
    return false;
}

bool file_set_modified(const char *path, int64_t seconds) {
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = (time_t)seconds}};
    return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) == 0;
}
