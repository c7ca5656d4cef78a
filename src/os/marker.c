/* The file is one byte of state, then the note. Its lock shows that its owner is alive. */
#include "os/marker.h"

#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>

#include "os/clock.h"
#include "os/file.h"
#include "os/tree.h"

#define SUFFIX ".marker"

enum { MAX_MARKERS = 32, MAX_NOTE_SIZE = 1024, NAME_TRIES = 16, RAISED = '!', LOWERED = '.' };

/* Static, so that a signal handler never reads freed memory. */
static struct marker {
    atomic_bool claimed, on_disk;
    file_lock lock;
    char path[PATH_MAX];
} markers[MAX_MARKERS];

static bool take_new_file(marker *m, const char *folder) {
    keel_error ignored;
    bool taken = false;
    for (int i = 0; i < NAME_TRIES && !taken; i++)
        if (snprintf(m->path, PATH_MAX, "%s/%016" PRIx64 SUFFIX, folder, fresh_bits()) >=
                PATH_MAX ||
            make_parent_folders(m->path, &ignored) != KEEL_OK ||
            file_lock_try(m->path, &m->lock, &taken, &ignored) != KEEL_OK)
            return false;
    return taken;
}

marker *marker_create(const char *folder, const char *note) {
    for (marker *m = markers; m < markers + MAX_MARKERS; m++) {
        if (atomic_exchange(&m->claimed, true)) continue;
        if (!take_new_file(m, folder)) {
            m->claimed = false;
            return NULL;
        }
        m->on_disk = true;
        char text[MAX_NOTE_SIZE + 2];
        snprintf(text, sizeof text, "%c%s", LOWERED, note);
        keel_error ignored;
        if (handle_write_at(m->lock.handle, m->path, 0, text, strlen(text), &ignored) == KEEL_OK)
            return m;
        marker_remove(m);
        return NULL;
    }
    return NULL;
}

void marker_set(const marker *m, bool raised) {
    keel_error ignored;
    if (m)
        handle_write_at(m->lock.handle, m->path, 0, &(char){raised ? RAISED : LOWERED}, 1,
                        &ignored);
}

static void withdraw(marker *m) {
    if (atomic_exchange(&m->on_disk, false)) file_discard(m->path);
}

void marker_remove(marker *m) {
    if (!m) return;
    withdraw(m);
    file_lock_release(m->lock);
    m->claimed = false;
}

void markers_withdraw(void) {
    for (size_t i = 0; i < MAX_MARKERS; i++) withdraw(&markers[i]);
}

static void collect(const char *path, strbuf *notes) {
    keel_error ignored;
    file_lock lock;
    bool taken;
    if (file_lock_try(path, &lock, &taken, &ignored) != KEEL_OK || !taken) return;
    char text[MAX_NOTE_SIZE + 2] = "";
    if (handle_read_at(lock.handle, 0, text, sizeof text - 1, &(size_t){0}) && text[0] == RAISED)
        strbuf_append(notes, text + 1, strlen(text));
    if (!notes->failed) file_discard(path);
    file_lock_release(lock);
}

void markers_collect(const char *folder, strbuf *notes) {
    keel_error ignored;
    strbuf names = {0};
    char path[PATH_MAX];
    if (folder_names(folder, &names, &ignored) == KEEL_OK)
        for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1)
            if (snprintf(path, PATH_MAX, "%s/%s", folder, names.data + at) < PATH_MAX &&
                slice_ends_with(slice_of(path), slice_of(SUFFIX)))
                collect(path, notes);
    strbuf_free(&names);
}
