#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "os/posix/pages.h"

static keel_status fail_to_map(const char *path, keel_error *err) {
    keel_status status = errno == ENOMEM ? KEEL_ERROR_MEMORY : KEEL_ERROR_IO;
    file_error(err, "map", path);
    return err->status = status;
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
    if (!data) return fail_to_map(path, err);
    if (mmap(data, size, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0) == MAP_FAILED) {
        keel_status status = fail_to_map(path, err);
        pages_unreserve(data, size);
        return status;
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

void file_map_read_ahead(const void *data, size_t size) {
    /* Linux cuts one request down to the disk's read-ahead limit, which may be this small. */
    const size_t most = 128 * KIB;
    size_t lead = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    for (size_t done = 0; done < lead + size; done += most)
        madvise((char *)data - lead + done, MIN(lead + size - done, most), MADV_WILLNEED);
}

/* Reading one byte can bring in its whole huge page, neighbours that were done with included. */
void file_map_done_with(const void *data, size_t size) {
    size_t lead = (uintptr_t)data % HUGE_PAGE;
    madvise((char *)data - lead, round_up(lead + size, HUGE_PAGE), MADV_DONTNEED);
}

/* A pipe that nobody closes would look like a hang, so the first long wait is reported. */
static void wait_for_stdin(bool *has_reported) {
    enum { PATIENCE_MS = 1000 };
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (poll(&input, 1, *has_reported ? -1 : PATIENCE_MS) == 0) {
        log_line(LOG_INFO, "waiting for standard input to end; if it has nothing, add </dev/null");
        *has_reported = true;
    }
}

static keel_status read_descriptor(int descriptor, const char *path, size_t limit, strbuf *contents,
                                   keel_error *err) {
    char chunk[16384];
    struct stat info;
    bool is_too_large =
        fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) &&
        info.st_size - lseek(descriptor, 0, SEEK_CUR) > (off_t)MIN(limit, INT64_MAX);
    bool is_stdin = descriptor == STDIN_FILENO, has_reported = false;
    for (size_t total = 0;;) {
        if (is_stdin) wait_for_stdin(&has_reported);
        ssize_t got = read(descriptor, chunk, sizeof chunk);
        if (got < 0 && (errno == EINTR || (errno == EAGAIN && is_stdin))) continue;
        if (got < 0) return FAIL_FILE(err, "read", path);
        total += (size_t)got;
        if (is_too_large || total > limit)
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

bool file_is_same(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}
