/* A bare name is looked for only in System32: never in the current folder, or on PATH. */
#include "os/library.h"

#include <stdio.h>

#include "os/file.h"
#include "os/tree.h"
#include "os/windows/wide.h"

static bool full_path(const char *name, char *path, size_t capacity) {
    wide_text system;
    char folder[PATH_MAX];
    if (base_name(name) != name) return (size_t)snprintf(path, capacity, "%s", name) < capacity;
    return GetSystemDirectoryW(system.text, PATH_MAX) &&
           narrow_path(system.text, folder, sizeof folder) &&
           (size_t)snprintf(path, capacity, "%s/%s", folder, name) < capacity;
}

keel_status library_open(const char *name, const char *remedy, library **opened, keel_error *err) {
    char path[PATH_MAX];
    wide_text full = {L""};
    if (full_path(name, path, sizeof path))
        GetFullPathNameW(widen(path).text, PATH_MAX, full.text, NULL);
    /* hiprtc later loads its neighbours by their bare names. */
    wide_text folder = full;
    wchar_t *last = wcsrchr(folder.text, L'\\');
    if (last) *last = 0;
    if (base_name(name) != name) AddDllDirectory(folder.text);
    DWORD mode;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);
    *opened = (library *)LoadLibraryExW(
        full.text, NULL, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32);
    DWORD code = GetLastError();
    SetThreadErrorMode(mode, NULL);
    if (*opened) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_DEVICE, remedy, "cannot load %s: %s", name, message_of(code).text);
}

library_function *library_find(library *opened, const char *name) {
    return (library_function *)GetProcAddress((HMODULE)opened, name);
}

library_presence library_locate(const char *name, char *path, size_t capacity) {
    if (full_path(name, path, capacity) && file_exists(path)) return LIBRARY_FOUND;
    snprintf(path, capacity, "%s", name);
    return LIBRARY_MISSING;
}
