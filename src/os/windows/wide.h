/* Between keel's UTF-8 and errno, and Windows' UTF-16 and error codes. */
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/strbuf.h"
#include "os/handle.h"

/* A file's time counts this many ticks a second, from the year 1601. */
#define FILE_TICKS 10000000
#define SECONDS_FROM_1601 INT64_C(11644473600)

typedef struct {
    wchar_t text[PATH_MAX + 8];
} wide_text;

/* Each is empty if it does not fit. A path becomes absolute, in the form that has no limit of 260
 * characters. */
wide_text widen(const char *text);
wide_text wide_path(const char *path);

/* False if it does not fit. A path gets its usual form back, with forward slashes. */
bool narrow(const wchar_t *wide, char *text, size_t capacity);
bool narrow_path(const wchar_t *wide, char *path, size_t capacity);
void append_narrow(strbuf *text, const wchar_t *wide, size_t size);

/* Sets errno from GetLastError, and returns false. */
bool set_errno(void);

typedef struct {
    char text[200];
} system_message;

system_message message_of(DWORD code);

/* Others may still read, write, rename and delete it. On failure, errno is set. */
HANDLE open_shared(const char *path, DWORD access, DWORD creation, DWORD flags);

/* Of the file or folder that `path` leads to. */
bool read_information(const char *path, BY_HANDLE_FILE_INFORMATION *info);

static inline HANDLE as_handle(os_handle handle) {
    return (HANDLE)handle;
}

static inline uint64_t join_halves(DWORD high, DWORD low) {
    return (uint64_t)high << 32 | low;
}
