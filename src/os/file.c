#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "os/pages.h"

static const char *remedy_for(int code) {
    switch (code) {
    case EACCES:
    case EPERM:
        return "check the permissions of the file and its folders";
    case EISDIR:
        return "give the path of a file";
    case ENOSPC:
    case EDQUOT:
        return "free some disk space, or choose another folder";
    case EFBIG:
        return "choose a file system that takes larger files, or raise `ulimit -f`";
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

static keel_status map_descriptor(int descriptor, const char *path, file_map *map,
                                  keel_error *err) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) return FAIL_FILE(err, "open", path);
    if (!S_ISREG(info.st_mode))
        return FAIL(err, KEEL_ERROR_IO, "give the path of an ordinary file", "%s is %s", path,
                    S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    if (info.st_size == 0) return KEEL_OK;
    size_t size = (size_t)info.st_size;
    /* A map owns whole huge pages, so that file_map_done_with can round outward. */
    void *data = pages_reserve(size);
    if (!data) return FAIL_FILE(err, "map", path);
    if (mmap(data, size, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0) == MAP_FAILED) {
        file_error(err, "map", path);
        pages_unreserve(data, size);
        return KEEL_ERROR_IO;
    }
    *map = (file_map){data, size};
    return KEEL_OK;
}

keel_status file_map_open(const char *path, file_map *map, keel_error *err) {
    *map = (file_map){0};
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return FAIL_FILE(err, "open", path);
    keel_status status = map_descriptor(descriptor, path, map, err);
    close(descriptor);
    return status;
}

void file_map_close(file_map *map) {
    if (map->data) pages_unreserve((void *)map->data, map->size);
    *map = (file_map){0};
}

void file_map_will_read(const void *data, size_t size) {
    size_t lead = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
#ifdef MADV_POPULATE_READ
    madvise((char *)data - lead, size + lead, MADV_POPULATE_READ);
#else
    madvise((char *)data - lead, size + lead, MADV_WILLNEED);
#endif
}

/* Reading one byte can bring in its whole huge page, neighbours that were done with included. */
void file_map_done_with(const void *data, size_t size) {
    size_t lead = (uintptr_t)data % HUGE_PAGE;
    madvise((char *)data - lead, round_up(lead + size, HUGE_PAGE), MADV_DONTNEED);
}

static keel_status read_descriptor(int descriptor, const char *path, size_t limit, strbuf *contents,
                                   keel_error *err) {
    char chunk[16384];
    for (size_t total = 0;;) {
        ssize_t got = read(descriptor, chunk, sizeof chunk);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return FAIL_FILE(err, "read", path);
        total += (size_t)got;
        if (total > limit)
            return FAIL(err, KEEL_ERROR_LIMIT, "give a smaller file",
                        "%s is larger than the limit of %s", path, format_size(limit).text);
        strbuf_append(contents, chunk, (size_t)got);
        if (contents->failed) return FAIL_MEMORY(err, path);
        if (got == 0) return KEEL_OK;
    }
}

keel_status file_read(const char *path, size_t limit, strbuf *contents, keel_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return FAIL_FILE(err, "open", path);
    keel_status status = read_descriptor(descriptor, path, limit, contents, err);
    close(descriptor);
    return status;
}

keel_status file_read_stdin(size_t limit, strbuf *contents, keel_error *err) {
    return read_descriptor(STDIN_FILENO, "standard input", limit, contents, err);
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool file_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool find_on_path(const char *name, char *path, size_t capacity) {
    const char *list = getenv("PATH");
    for (slice rest = slice_of(list ? list : ""), folder; take_part(&rest, ':', &folder);) {
        size_t size =
            (size_t)snprintf(path, capacity, "%.*s/%s", (int)folder.size, folder.data, name);
        if (folder.size && size < capacity && file_exists(path) && !file_is_folder(path))
            return true;
    }
    return false;
}

bool file_is_same(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

struct atomic_file {
    int descriptor;
    uint64_t size;
    strbuf path, draft_path;
};

static void atomic_file_free(atomic_file *file) {
    if (file->descriptor >= 0) close(file->descriptor);
    strbuf_free(&file->path);
    strbuf_free(&file->draft_path);
    mem_free(file);
}

keel_status atomic_file_create(const char *path, atomic_file **file, keel_error *err) {
    static atomic_uint drafts;
    struct stat info;
    /* The final rename would replace a device such as /dev/null. */
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return FAIL(err, KEEL_ERROR_IO, "give the path of an ordinary file",
                    "cannot write %s: it is a folder, a pipe or a device", path);
    atomic_file *made = NEW(atomic_file);
    if (!made) return FAIL_MEMORY(err, path);
    made->descriptor = -1;
    strbuf_puts(&made->path, path);
    strbuf_printf(&made->draft_path, "%s.%ld-%u.part", path, (long)getpid(), drafts++);
    keel_status status = KEEL_OK;
    if (made->path.failed || made->draft_path.failed) {
        status = FAIL_MEMORY(err, path);
    } else {
        int flags = O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC;
        made->descriptor = open(made->draft_path.data, flags, 0666);
        if (made->descriptor < 0) status = FAIL_FILE(err, "create", path);
    }
    if (status == KEEL_OK)
        *file = made;
    else
        atomic_file_free(made);
    return status;
}

keel_status descriptor_write_at(int descriptor, const char *path, uint64_t offset, const void *data,
                                size_t size, keel_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote =
            pwrite(descriptor, (const char *)data + done, size - done, (off_t)(offset + done));
        if (wrote < 0 && errno != EINTR) return FAIL_FILE(err, "write", path);
        if (wrote > 0) done += (size_t)wrote;
    }
    return KEEL_OK;
}

keel_status atomic_file_write_at(atomic_file *file, uint64_t offset, const void *data, size_t size,
                                 keel_error *err) {
    return descriptor_write_at(file->descriptor, file->path.data, offset, data, size, err);
}

keel_status atomic_file_write(atomic_file *file, const void *data, size_t size, keel_error *err) {
    TRY(atomic_file_write_at(file, file->size, data, size, err));
    file->size += size;
    return KEEL_OK;
}

keel_status atomic_file_commit(atomic_file *file, keel_error *err) {
    if (fsync(file->descriptor) != 0 || rename(file->draft_path.data, file->path.data) != 0) {
        file_error(err, "write", file->path.data);
        atomic_file_discard(file);
        return KEEL_ERROR_IO;
    }
    atomic_file_free(file);
    return KEEL_OK;
}

void atomic_file_discard(atomic_file *file) {
    if (!file) return;
    unlink(file->draft_path.data);
    atomic_file_free(file);
}

keel_status file_write(const char *path, const slice *parts, size_t count, keel_error *err) {
    atomic_file *file;
    TRY(atomic_file_create(path, &file, err));
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < count && status == KEEL_OK; i++)
        status = atomic_file_write(file, parts[i].data, parts[i].size, err);
    if (status == KEEL_OK) return atomic_file_commit(file, err);
    atomic_file_discard(file);
    return status;
}

keel_status atomic_file_check(const char *path, keel_error *err) {
    atomic_file *trial = NULL;
    keel_status status = atomic_file_create(path, &trial, err);
    atomic_file_discard(trial);
    return status;
}
