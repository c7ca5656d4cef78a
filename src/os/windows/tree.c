#include "os/tree.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "os/file.h"
#include "os/windows/wide.h"

const char *home_folder(void) {
    const char *home = getenv("USERPROFILE");
    return home && *home ? home : NULL;
}

bool user_cache_folder(char *path, size_t capacity) {
    const char *root = getenv("LOCALAPPDATA");
    return root && *root && (size_t)snprintf(path, capacity, "%s", root) < capacity;
}

bool name_matches(const char *pattern, const char *name) {
    for (const char *after_star = NULL, *resume = NULL; *name || *pattern;) {
        if (*pattern == '*') {
            after_star = ++pattern, resume = name;
        } else if (*name && (*pattern == '?' ||
                             tolower((unsigned char)*pattern) == tolower((unsigned char)*name))) {
            pattern++, name++;
        } else if (after_star && *resume) {
            pattern = after_star, name = ++resume;
        } else {
            return false;
        }
    }
    return true;
}

bool folder_make(const char *path) {
    return CreateDirectoryW(wide_path(path).text, NULL) || set_errno();
}

keel_status folder_names(const char *folder, strbuf *names, keel_error *err) {
    wide_text pattern = wide_path(folder);
    size_t size = wcslen(pattern.text);
    if (!size) return KEEL_OK;
    wcscpy(pattern.text + size - (pattern.text[size - 1] == L'\\'), L"\\*");
    WIN32_FIND_DATAW entry;
    HANDLE reader = FindFirstFileW(pattern.text, &entry);
    if (reader == INVALID_HANDLE_VALUE) {
        set_errno();
        return errno == ENOENT || errno == ENOTDIR ? KEEL_OK : FAIL_FILE(err, "list", folder);
    }
    do {
        if (wcscmp(entry.cFileName, L".") != 0 && wcscmp(entry.cFileName, L"..") != 0)
            append_narrow(names, entry.cFileName, wcslen(entry.cFileName) + 1);
    } while (FindNextFileW(reader, &entry));
    FindClose(reader);
    return names->failed ? FAIL_MEMORY(err, folder) : KEEL_OK;
}

uint64_t folder_free_space(const char *folder) {
    ULARGE_INTEGER space;
    return GetDiskFreeSpaceExW(wide_path(folder).text, &space, NULL, NULL) ? space.QuadPart
                                                                           : UINT64_MAX;
}

bool file_examine(const char *path, file_facts *facts) {
    BY_HANDLE_FILE_INFORMATION info;
    if (!read_information(path, &info)) return false;
    uint64_t written =
        join_halves(info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime);
    *facts = (file_facts){join_halves(info.nFileSizeHigh, info.nFileSizeLow),
                          (int64_t)written / FILE_TICKS - SECONDS_FROM_1601};
    return true;
}

keel_status file_move(const char *from, const char *path, keel_error *err) {
    bool moved =
        MoveFileExW(wide_path(from).text, wide_path(path).text, MOVEFILE_REPLACE_EXISTING) ||
        set_errno();
    return moved ? KEEL_OK : FAIL_FILE(err, "create", path);
}

/* Making one takes a privilege that few users have. */
keel_status link_create(const char *target, const char *path, keel_error *err) {
    (void)target;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "copy the file instead",
                "cannot create %s: keel makes no symbolic links on Windows", path);
}

void file_discard(const char *path) {
    DeleteFileW(wide_path(path).text);
}

keel_status file_remove(const char *path, keel_error *err) {
    if (DeleteFileW(wide_path(path).text)) return KEEL_OK;
    set_errno();
    return errno == ENOENT ? KEEL_OK : FAIL_FILE(err, "remove", path);
}

void folder_discard(const char *path) {
    RemoveDirectoryW(wide_path(path).text);
}

bool link_read(const char *path, char *target, size_t capacity) {
    WIN32_FIND_DATAW entry;
    HANDLE reader = FindFirstFileW(wide_path(path).text, &entry);
    if (reader == INVALID_HANDLE_VALUE) return false;
    FindClose(reader);
    char real[PATH_MAX];
    return entry.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT &&
           entry.dwReserved0 == IO_REPARSE_TAG_SYMLINK && realpath(path, real) &&
           (size_t)snprintf(target, capacity, "%s", real) < capacity;
}

/* Python's filelock locks the first byte. */
keel_status file_lock_try(const char *path, file_lock *lock, bool *taken, keel_error *err) {
    os_handle file;
    *taken = false;
    if (!handle_open(path, &file)) return errno == EBUSY ? KEEL_OK : FAIL_FILE(err, "create", path);
    *taken = LockFileEx(as_handle(file), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0, 1,
                        0, &(OVERLAPPED){0}) ||
             GetLastError() != ERROR_LOCK_VIOLATION;
    if (*taken)
        lock->handle = file;
    else
        handle_close(file);
    return KEEL_OK;
}
