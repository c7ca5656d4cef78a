#include "os/file.h"

#include <errno.h>

#include "os/windows/wide.h"

static keel_status fail_to(const char *action, const char *path, keel_error *err) {
    set_errno();
    keel_status status = errno == ENOMEM ? KEEL_ERROR_MEMORY : KEEL_ERROR_IO;
    file_error(err, action, path);
    return err->status = status;
}

static keel_status open_to_read(const char *path, HANDLE *file, keel_error *err) {
    if (file_is_folder(path))
        return FAIL(err, KEEL_ERROR_IO, "give the path of an ordinary file", "%s is a folder",
                    path);
    *file = open_shared(path, GENERIC_READ, OPEN_EXISTING, 0);
    return *file == INVALID_HANDLE_VALUE ? FAIL_FILE(err, "open", path) : KEEL_OK;
}

static keel_status map_handle(HANDLE file, const char *path, file_map *map, keel_error *err) {
    uint64_t size;
    if (GetFileType(file) != FILE_TYPE_DISK)
        return FAIL(err, KEEL_ERROR_IO, "give the path of an ordinary file",
                    "%s is a pipe or a device", path);
    if (!handle_size((os_handle)file, &size)) return FAIL_FILE(err, "open", path);
    if (!size) return KEEL_OK;
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!section) return fail_to("map", path, err);
    void *data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, size);
    keel_status status = data ? KEEL_OK : fail_to("map", path, err);
    CloseHandle(section);
    if (data) *map = (file_map){data, size};
    return status;
}

keel_status file_map_open(const char *path, file_map *map, keel_error *err) {
    *map = (file_map){0};
    HANDLE file;
    TRY(open_to_read(path, &file, err));
    keel_status status = map_handle(file, path, map, err);
    CloseHandle(file);
    return status;
}

void file_map_close(file_map *map) {
    if (map->data) UnmapViewOfFile(map->data);
    *map = (file_map){0};
}

void file_map_will_read(const void *data, size_t size) {
    PrefetchVirtualMemory(GetCurrentProcess(), 1, &(WIN32_MEMORY_RANGE_ENTRY){(void *)data, size},
                          0);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void file_map_done_with(const void *data, size_t size) {
    VirtualUnlock((void *)data, size);
}

static keel_status read_handle(HANDLE file, const char *path, size_t limit, strbuf *contents,
                               keel_error *err) {
    char chunk[16384];
    for (size_t total = 0;;) {
        DWORD got = 0;
        bool has_read = ReadFile(file, chunk, sizeof chunk, &got, NULL);
        if (!has_read && GetLastError() != ERROR_BROKEN_PIPE) return fail_to("read", path, err);
        total += got;
        if (total > limit)
            return FAIL(err, KEEL_ERROR_LIMIT, "give a smaller file",
                        "%s is larger than the limit of %s", path, format_size(limit).text);
        strbuf_append(contents, chunk, got);
        if (contents->failed) return FAIL_MEMORY(err, path);
        /* A pipe that is still open gives nothing for a write of nothing. */
        if (!got && !PeekNamedPipe(file, NULL, 0, NULL, NULL, NULL)) return KEEL_OK;
    }
}

keel_status file_read(const char *path, size_t limit, strbuf *contents, keel_error *err) {
    HANDLE file;
    TRY(open_to_read(path, &file, err));
    keel_status status = read_handle(file, path, limit, contents, err);
    CloseHandle(file);
    return status;
}

keel_status file_read_stdin(size_t limit, strbuf *contents, keel_error *err) {
    return read_handle(GetStdHandle(STD_INPUT_HANDLE), "standard input", limit, contents, err);
}

bool file_exists(const char *path) {
    return read_information(path, &(BY_HANDLE_FILE_INFORMATION){0});
}

bool file_is_folder(const char *path) {
    DWORD attributes = GetFileAttributesW(wide_path(path).text);
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

bool file_is_same(const char *path, const char *other) {
    BY_HANDLE_FILE_INFORMATION a, b;
    return read_information(path, &a) && read_information(other, &b) &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
           a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
}

char *realpath(const char *path, char *resolved) {
    HANDLE file =
        open_shared(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (file == INVALID_HANDLE_VALUE) return NULL;
    wide_text final;
    DWORD size = GetFinalPathNameByHandleW(file, final.text, PATH_MAX, 0);
    CloseHandle(file);
    return size && size < PATH_MAX && narrow_path(final.text, resolved, PATH_MAX) ? resolved : NULL;
}

void file_map_read_ahead(const void *data, size_t size) {
    file_map_will_read(data, size);
}
