#include "os/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "os/file.h"

const char *home_folder(void) {
    const char *home = getenv("HOME");
    if (home && home[0]) return home;
    const struct passwd *user = getpwuid(getuid());
    return user ? user->pw_dir : NULL;
}

bool user_cache_folder(char *path, size_t capacity) {
    const char *root = getenv("XDG_CACHE_HOME"), *below = "";
    /* The XDG rules have a relative path ignored. */
    if (!root || *root != '/') {
        root = home_folder();
        below = "/.cache";
    }
    return root && (size_t)snprintf(path, capacity, "%s%s", root, below) < capacity;
}

bool name_matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

bool folder_make(const char *path) {
    return mkdir(path, 0777) == 0;
}

void file_discard(const char *path) {
    unlink(path);
}

keel_status folder_names(const char *folder, strbuf *names, keel_error *err) {
    DIR *reader = opendir(folder);
    if (!reader)
        return errno == ENOENT || errno == ENOTDIR ? KEEL_OK : FAIL_FILE(err, "list", folder);
    for (const struct dirent *entry; (entry = readdir(reader));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            strbuf_append(names, entry->d_name, strlen(entry->d_name) + 1);
    closedir(reader);
    return names->failed ? FAIL_MEMORY(err, folder) : KEEL_OK;
}

uint64_t folder_free_space(const char *folder) {
    struct statvfs disk;
    /* Some network file systems report no blocks at all. */
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0) return UINT64_MAX;
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}

bool file_examine(const char *path, file_facts *facts) {
    struct stat info;
    if (stat(path, &info) != 0) return false;
    *facts = (file_facts){(uint64_t)info.st_size, info.st_mtime};
    return true;
}

keel_status file_move(const char *from, const char *path, keel_error *err) {
    return rename(from, path) == 0 ? KEEL_OK : FAIL_FILE(err, "create", path);
}

keel_status link_create(const char *target, const char *path, keel_error *err) {
    if (unlink(path) != 0 && errno != ENOENT) return FAIL_FILE(err, "replace", path);
    if (symlink(target, path) == 0 || errno == EEXIST) return KEEL_OK;
    if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS)
        return FAIL_FILE(err, "create", path);
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "choose a folder on another file system",
                "cannot create %s: its file system has no symbolic links", path);
}

keel_status file_remove(const char *path, keel_error *err) {
    return unlink(path) == 0 || errno == ENOENT ? KEEL_OK : FAIL_FILE(err, "remove", path);
}

void folder_discard(const char *path) {
    rmdir(path);
}

bool link_read(const char *path, char *target, size_t capacity) {
    ssize_t size = readlink(path, target, capacity);
    if (size < 0 || (size_t)size == capacity) return false;
    target[size] = '\0';
    return true;
}

keel_status file_lock_try(const char *path, file_lock *lock, bool *taken, keel_error *err) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    /* Another user's lock file can still be locked through a read-only descriptor. */
    if (descriptor < 0 && errno == EACCES && file_exists(path))
        descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0) return FAIL_FILE(err, "create", path);
    bool busy = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    /* The last holder may have removed the file, and a lock on that one would exclude nobody. */
    struct stat held, named;
    *taken = !busy && fstat(descriptor, &held) == 0 && stat(path, &named) == 0 &&
             held.st_ino == named.st_ino;
    if (*taken)
        lock->handle = descriptor;
    else
        close(descriptor);
    return KEEL_OK;
}
