#include "os/windows/wide.h"

#include <errno.h>
#include <stdio.h>

#define EXTENDED L"\\\\?\\"
#define EXTENDED_NETWORK EXTENDED L"UNC"

wide_text widen(const char *text) {
    wide_text wide;
    if (!MultiByteToWideChar(CP_UTF8, 0, text, -1, wide.text, PATH_MAX)) wide.text[0] = 0;
    return wide;
}

static bool starts_with(const wchar_t *text, const wchar_t *start) {
    return wcsncmp(text, start, wcslen(start)) == 0;
}

wide_text wide_path(const char *path) {
    wide_text full, extended = {L""};
    DWORD size = GetFullPathNameW(widen(path).text, PATH_MAX, full.text, NULL);
    if (!size || size >= PATH_MAX) return extended;
    if (starts_with(full.text, EXTENDED) || starts_with(full.text, L"\\\\.\\")) return full;
    bool is_network = starts_with(full.text, L"\\\\");
    wcscat(wcscpy(extended.text, is_network ? EXTENDED_NETWORK : EXTENDED), full.text + is_network);
    return extended;
}

bool narrow(const wchar_t *wide, char *text, size_t capacity) {
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, (int)capacity, NULL, NULL);
}

bool narrow_path(const wchar_t *wide, char *path, size_t capacity) {
    bool is_network = starts_with(wide, EXTENDED_NETWORK);
    if (starts_with(wide, EXTENDED)) wide += wcslen(is_network ? EXTENDED_NETWORK : EXTENDED);
    path[0] = '/';
    if (!narrow(wide, path + is_network, capacity - is_network)) return false;
    for (char *at = path; (at = strchr(at, '\\'));) *at = '/';
    return true;
}

void append_narrow(strbuf *text, const wchar_t *wide, size_t size) {
    for (size_t at = 0, units; at < size; at += units) {
        char bytes[4];
        units =
            1 + (IS_HIGH_SURROGATE(wide[at]) && at + 1 < size && IS_LOW_SURROGATE(wide[at + 1]));
        int made = WideCharToMultiByte(CP_UTF8, 0, wide + at, (int)units, bytes, 4, NULL, NULL);
        strbuf_append(text, bytes, (size_t)made);
    }
}

bool set_errno(void) {
    static const struct {
        DWORD code;
        int number;
    } known[] = {{ERROR_FILE_NOT_FOUND, ENOENT},   {ERROR_PATH_NOT_FOUND, ENOENT},
                 {ERROR_INVALID_NAME, ENOENT},     {ERROR_BAD_NETPATH, ENOENT},
                 {ERROR_DIRECTORY, ENOTDIR},       {ERROR_ACCESS_DENIED, EACCES},
                 {ERROR_SHARING_VIOLATION, EBUSY}, {ERROR_LOCK_VIOLATION, EBUSY},
                 {ERROR_USER_MAPPED_FILE, EBUSY},  {ERROR_FILE_EXISTS, EEXIST},
                 {ERROR_ALREADY_EXISTS, EEXIST},   {ERROR_DISK_FULL, ENOSPC},
                 {ERROR_HANDLE_DISK_FULL, ENOSPC}, {ERROR_FILE_TOO_LARGE, EFBIG},
                 {ERROR_WRITE_PROTECT, EROFS},     {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
                 {ERROR_COMMITMENT_LIMIT, ENOMEM}, {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG}};
    DWORD code = GetLastError();
    errno = EIO;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].code == code) errno = known[i].number;
    return false;
}

system_message message_of(DWORD code) {
    system_message message;
    wchar_t wide[sizeof message.text];
    DWORD size = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                    FORMAT_MESSAGE_MAX_WIDTH_MASK,
                                NULL, code, 0, wide, COUNT_OF(wide), NULL);
    while (size && wcschr(L". \r\n", wide[size - 1])) wide[--size] = 0;
    if (!size || !narrow(wide, message.text, sizeof message.text))
        snprintf(message.text, sizeof message.text, "error %lu", code);
    return message;
}

HANDLE open_shared(const char *path, DWORD access, DWORD creation, DWORD flags) {
    HANDLE file = CreateFileW(wide_path(path).text, access,
                              FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              creation, flags, NULL);
    if (file == INVALID_HANDLE_VALUE) set_errno();
    return file;
}

bool read_information(const char *path, BY_HANDLE_FILE_INFORMATION *info) {
    HANDLE file =
        open_shared(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (file == INVALID_HANDLE_VALUE) return false;
    bool has_read = GetFileInformationByHandle(file, info) || set_errno();
    CloseHandle(file);
    return has_read;
}
