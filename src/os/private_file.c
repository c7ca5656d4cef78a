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
    return file->descriptor >= 0 ? KEEL_OK : FAIL_FILE(err, "create", path);
}

keel_status private_file_write(private_file *file, const void *data, size_t size, keel_error *err) {
    file->offset += size;
    return descriptor_write_at(file->descriptor, file->path, file->offset - size, data, size, err);
}

bool private_file_open(const char *path, private_file *file) {
    *file = (private_file){open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), path, 0};
    if (file->descriptor < 0) return false;
    struct stat facts;
    if (fstat(file->descriptor, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid())
        return true;
    private_file_close(file);
    return false;
}

bool private_file_read(private_file *file, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(file->descriptor, (char *)data + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR)) return false;
        if (count > 0) done += (size_t)count;
    }
    return true;
}

void private_file_close(private_file *file) {
    close(file->descriptor);
    file->descriptor = -1;
}

bool file_set_modified(const char *path, int64_t seconds) {
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = (time_t)seconds}};
    return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) == 0;
}
