#include "server/music/workspace.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "hub/digest.h"
#include "os/clock.h"
#include "os/private_file.h"

id_text fresh_id(void) {
    static _Atomic uint16_t made;
    id_text id;
    snprintf(id.text, sizeof id.text, "%08" PRIx32 "%04x%012" PRIx64, (uint32_t)time(NULL),
             (unsigned)(uint16_t)made++, fresh_bits() >> 16);
    return id;
}

static void for_each_entry(const char *folder, void (*act)(const char *path)) {
    strbuf names = {0};
    if (folder_names(folder, &names, &(keel_error){0}) == KEEL_OK)
        FOR_EACH_NAME (name, &names) act(format_path("%s/%s", folder, name).text);
    strbuf_free(&names);
}

void hide_folder(const char *folder, keel_error *err) {
    path_text start = format_path("%s/", folder);
    size_t size = strlen(start.text);
    for (char *at; (at = strstr(err->cause, start.text));)
        memmove(at, at + size, strlen(at + size) + 1);
}

void discard_files_in(const char *folder) {
    for_each_entry(folder, file_discard);
}

void discard_with_files(const char *folder) {
    discard_files_in(folder);
    folder_discard(folder);
}

static void discard_work(const char *work, file_lock lock) {
    for_each_entry(work, discard_with_files);
    folder_discard(work);
    file_lock_release(lock);
    file_discard(format_path("%s.lock", work).text);
}

static void discard_if_abandoned(const char *path) {
    file_lock lock;
    bool is_taken;
    if (is_hex_digest(base_name(path), ID_DIGITS) &&
        file_lock_try(format_path("%s.lock", path).text, &lock, &is_taken, &(keel_error){0}) ==
            KEEL_OK &&
        is_taken)
        discard_work(path, lock);
}

keel_status workspace_open(workspace *w, const char *root, keel_error *err) {
    if (strlen(root) > MAX_WORKSPACE_PATH)
        return FAIL(err, KEEL_ERROR_LIMIT, "give --takes a shorter one",
                    "the path for the takes has more than %d bytes", MAX_WORKSPACE_PATH);
    path_text all = format_path("%s/work", root);
    w->root = root;
    w->work = format_path("%s/%s", all.text, fresh_id().text);
    TRY(private_folder_make(root, err));
    TRY(private_folder_make(all.text, err));
    for_each_entry(all.text, discard_if_abandoned);
    TRY(file_lock_try(format_path("%s.lock", w->work.text).text, &w->lock, &w->is_locked, err));
    return private_folder_make(w->work.text, err);
}

void workspace_close(workspace *w) {
    if (w->is_locked) discard_work(w->work.text, w->lock);
}

path_text workspace_takes(const workspace *w, slice key) {
    if (!key.size) return format_path("%s/takes", w->root);
    digest hash = digest_sha256();
    digest_add(&hash, key.data, key.size);
    return format_path("%s/takes-%.32s", w->root, digest_finish(hash).text);
}
