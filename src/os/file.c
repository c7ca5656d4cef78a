/* The part of file.h that every system shares. */
#include "os/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/paths.h"

static const char *remedy_for(int code) {
    switch (code) {
    case EACCES:
    case EPERM:
        return "check the permissions of the file and its folders";
    case EISDIR:
        return "give the path of a file";
    case ENOSPC:
#ifdef EDQUOT
    case EDQUOT:
#endif
        return "free some disk space, or choose another folder";
    case EFBIG:
        return "choose a file system that takes larger files, or raise `ulimit -f`";
    case EBUSY:
        return "close the program that has it open";
    case EROFS:
        return "choose a folder that can be written";
    case ENOMEM:
        return "free some memory, or raise the limit that `ulimit -v` shows";
    default:
        return "check the path";
    }
}

void file_error(keel_error *err, const char *action, const char *path) {
    int code = errno;
    error_set(err, KEEL_ERROR_IO, remedy_for(code), "cannot %s %s: %s", action, path,
              strerror(code));
}

bool find_on_path(const char *name, char *path, size_t capacity) {
    const char *list = getenv("PATH");
    for (slice rest = slice_of(list ? list : ""), folder;
         take_part(&rest, PATH_LIST_SEPARATOR, &folder);) {
        size_t size =
            (size_t)snprintf(path, capacity, "%.*s/%s", (int)folder.size, folder.data, name);
        if (folder.size && size < capacity && file_exists(path) && !file_is_folder(path))
            return true;
    }
    return false;
}
