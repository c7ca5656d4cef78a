/* A record is the line "HASH STAMP", in a file that is named by the hash of a path. It lies in the
 * repository's folder, or in keel's own cache if that folder is read-only. */
#include "hub/record.h"

#include <inttypes.h>
#include <stdlib.h>

#include "hub/cache.h"
#include "os/cache_folder.h"
#include "os/file.h"

#define RECORDS_FOLDER "verified-v1"

enum { IN_REPOSITORY, IN_OWN_CACHE, PLACE_COUNT };

/* Empty if there is no such place. A repository's own records survive its being moved. */
static path_text record_path(const hub_settings *settings, const char *path, int place) {
    path_text folder = cache_in_repo(settings, "keel/" RECORDS_FOLDER);
    if (place == IN_REPOSITORY)
        path += strlen(cache_in_repo(settings, "").text);
    else if (!cache_folder(RECORDS_FOLDER, folder.text, HUB_PATH_LIMIT))
        return folder;
    digest hash = digest_sha256();
    digest_add(&hash, path, strlen(path));
    return format_path("%s/%s", folder.text, digest_finish(hash).text);
}

static keel_status read_at(const char *location, file_record *record, keel_error *err) {
    *record = (file_record){0};
    if (!file_exists(location)) return KEEL_OK;
    strbuf text = {0};
    keel_status status = file_read(location, KIB, &text, err);
    char *space = status == KEEL_OK ? strchr(strbuf_string(&text), ' ') : NULL;
    if (space) {
        *space = '\0';
        if (is_file_hash(text.data)) memcpy(record->hash.text, text.data, strlen(text.data));
        record->stamp = strtoull(space + 1, NULL, 16);
    }
    strbuf_free(&text);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

keel_status record_read(const hub_settings *settings, const char *path, uint64_t stamp,
                        file_record *record, keel_error *err) {
    TRY(read_at(record_path(settings, path, IN_REPOSITORY).text, record, err));
    if (record->hash.text[0] && record->stamp == stamp) return KEEL_OK;
    file_record own;
    TRY(read_at(record_path(settings, path, IN_OWN_CACHE).text, &own, err));
    if (!record->hash.text[0] || own.stamp == stamp) *record = own;
    return KEEL_OK;
}

keel_status record_write(const hub_settings *settings, const char *path, file_record record,
                         keel_error *err) {
    path_text text = format_path("%s %016" PRIx64 "\n", record.hash.text, record.stamp);
    slice line = slice_of(text.text);
    for (int place = 0; place < PLACE_COUNT; place++) {
        path_text location = record_path(settings, path, place);
        if (!location.text[0]) continue;
        keel_status status = make_parent_folders(location.text, err);
        if (status == KEEL_OK) status = file_write(location.text, &line, 1, err);
        if (status == KEEL_OK || status == KEEL_ERROR_MEMORY) return status;
        log_line(LOG_DEBUG, "%s", err->cause);
    }
    return KEEL_OK;
}

static path_text mark_path(const hub_settings *settings, const char *path) {
    return format_path("%s.fetched", record_path(settings, path, IN_REPOSITORY).text);
}

keel_status record_fetched(const hub_settings *settings, const char *path, keel_error *err) {
    path_text mark = mark_path(settings, path);
    keel_status status = make_parent_folders(mark.text, err);
    if (status == KEEL_OK) status = file_write(mark.text, NULL, 0, err);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

bool was_fetched(const hub_settings *settings, const char *path) {
    return file_exists(mark_path(settings, path).text);
}

void record_discard(const hub_settings *settings, const char *path) {
    file_discard(mark_path(settings, path).text);
    for (int place = 0; place < PLACE_COUNT; place++)
        file_discard(record_path(settings, path, place).text);
}
