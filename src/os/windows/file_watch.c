/* Windows lets no mapped file shrink, and can refuse writers too. Only a program that had the file
 * open first can still change it. */
#include "os/file_watch.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "os/windows/wide.h"

typedef struct {
    HANDLE file;
    FILETIME written;
} watched_file;

struct file_watch {
    watched_file *files;
    size_t count, capacity;
    atomic_bool saw_change;
};

bool file_watch_add(file_watch **watch, const char *path, file_map map) {
    (void)map;
    if (!*watch && !(*watch = NEW(file_watch))) return false;
    file_watch *w = *watch;
    if (!RESERVE(w->files, w->capacity, w->count + 1)) return false;
    HANDLE file = CreateFileW(wide_path(path).text, GENERIC_READ,
                              FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) file = open_shared(path, GENERIC_READ, OPEN_EXISTING, 0);
    if (file == INVALID_HANDLE_VALUE) return true;
    w->files[w->count] = (watched_file){.file = file};
    GetFileTime(file, NULL, NULL, &w->files[w->count++].written);
    return true;
}

void file_watch_free(file_watch *watch) {
    if (!watch) return;
    for (size_t i = 0; i < watch->count; i++) CloseHandle(watch->files[i].file);
    mem_free(watch->files);
    mem_free(watch);
}

bool file_watch_saw_change(file_watch *watch) {
    for (const watched_file *each = watch->files; each < watch->files + watch->count; each++) {
        FILETIME now;
        if (GetFileTime(each->file, NULL, NULL, &now) && CompareFileTime(&now, &each->written))
            watch->saw_change = true;
    }
    return watch->saw_change;
}

void file_guard_enter(file_guard *guard, file_watch *watch) {
    *guard = (file_guard){watch, NULL};
}

void file_guard_leave(file_guard *guard) {
    guard->watch = NULL;
}
