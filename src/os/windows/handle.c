#include "os/file.h"
#include "os/windows/wide.h"

bool handle_open(const char *path, os_handle *opened) {
    *opened = (os_handle)open_shared(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS,
                                     FILE_FLAG_OPEN_REPARSE_POINT);
    return *opened != NO_HANDLE;
}

void handle_close(os_handle file) {
    if (file != NO_HANDLE) CloseHandle(as_handle(file));
}

static OVERLAPPED place_at(uint64_t offset) {
    return (OVERLAPPED){.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
}

keel_status handle_write_at(os_handle file, const char *path, uint64_t offset, const void *data,
                            size_t size, keel_error *err) {
    for (size_t done = 0; done < size;) {
        OVERLAPPED place = place_at(offset + done);
        DWORD wrote, part = (DWORD)MIN(size - done, 16 * MIB);
        if (!WriteFile(as_handle(file), (const char *)data + done, part, &wrote, &place)) {
            set_errno();
            return FAIL_FILE(err, "write", path);
        }
        done += wrote;
    }
    return KEEL_OK;
}

bool handle_read_at(os_handle file, uint64_t offset, void *data, size_t size, size_t *got) {
    *got = 0;
    for (DWORD more = 1; more && *got < size; *got += more) {
        OVERLAPPED place = place_at(offset + *got);
        DWORD part = (DWORD)MIN(size - *got, 16 * MIB);
        if (!ReadFile(as_handle(file), (char *)data + *got, part, &more, &place))
            return GetLastError() == ERROR_HANDLE_EOF || set_errno();
    }
    return true;
}

bool handle_size(os_handle file, uint64_t *size) {
    LARGE_INTEGER found;
    if (!GetFileSizeEx(as_handle(file), &found)) return set_errno();
    *size = (uint64_t)found.QuadPart;
    return true;
}

bool handle_clear(os_handle file) {
    FILE_END_OF_FILE_INFO start = {0};
    return SetFileInformationByHandle(as_handle(file), FileEndOfFileInfo, &start, sizeof start) ||
           set_errno();
}

bool handle_sync(os_handle file) {
    return FlushFileBuffers(as_handle(file)) || set_errno();
}
