#include "hub/verify.h"

#include "gguf/gguf.h"
#include "hub/cache.h"
#include "hub/record.h"
#include "os/file.h"
#include "os/stamps.h"

typedef struct {
    const hub_settings *settings;
    const char *path;
    hub_file expected;      /* with no hash, that of its record counts */
    const hex_digest *lock; /* NULL if it is held */
    uint64_t stamp;         /* from before the file was read */
} verification;

/* Another process may have replaced the file since it was read. */
static keel_status set_aside(const verification *v, keel_error *err) {
    path_text aside = format_path("%s.damaged", v->path);
    file_lock lock = {0};
    keel_status status = v->lock ? cache_lock(v->settings, v->lock->text, &lock, err) : KEEL_OK;
    if (status == KEEL_OK) {
        if (stamp_contents(v->path) == v->stamp) status = file_move(v->path, aside.text, err);
        if (v->lock) file_lock_release(lock);
    }
    if (status == KEEL_OK)
        log_line(LOG_WARNING,
                 "a file in the cache was damaged or edited, and is set aside; you may delete %s",
                 aside.text);
    if (status == KEEL_ERROR_IO) error_prefix(err, "%s is damaged", v->path);
    return status;
}

/* A file that is too new for keel is not malformed. */
static keel_status try_opening(const char *path, bool *is_malformed, keel_error *err) {
    gguf_file *file;
    keel_status status = gguf_open(path, &file, err);
    if (status == KEEL_OK) gguf_close(file);
    *is_malformed = status == KEEL_ERROR_FORMAT;
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

static keel_status verify(verification v, bool is_conversion, keel_error *err) {
    file_facts facts;
    file_record record;
    v.stamp = stamp_contents(v.path);
    if (!file_examine(v.path, &facts)) return KEEL_OK;
    TRY(record_read(v.settings, v.path, v.stamp, &record, err));
    hub_file file = v.expected;
    if (!file.hash.text[0]) file.hash = record.hash;
    if (file.hash.text[0]) {
        if (record.stamp == v.stamp && strcmp(record.hash.text, file.hash.text) == 0)
            return KEEL_OK;
    } else {
        bool is_malformed;
        if (!is_conversion) return KEEL_OK;
        TRY(try_opening(v.path, &is_malformed, err));
        if (is_malformed) return set_aside(&v, err);
    }
    digest hash;
    file.size = facts.size;
    TRY(cache_hash(v.settings, &file, v.path, &facts.size, &hash, err));
    record = (file_record){digest_finish(hash), v.stamp};
    if (file.hash.text[0] && strcmp(record.hash.text, file.hash.text) != 0)
        return set_aside(&v, err);
    return record_write(v.settings, v.path, record, err);
}

static keel_status verify_download(const hub_settings *settings, const hub_listing *listing,
                                   const hub_file *file, const hex_digest *lock, keel_error *err) {
    path_text stored = cache_stored(settings, listing, file);
    return verify((verification){settings, stored.text, *file, .lock = lock}, false, err);
}

keel_status verify_wanted(const hub_settings *settings, const hub_listing *listing,
                          file_filter filter, keel_error *err) {
    for (const hub_file *file = listing->files; file < listing->files + listing->count; file++)
        if (is_chosen(file, filter))
            TRY(verify_download(settings, listing, file, &file->hash, err));
    return KEEL_OK;
}

keel_status verify_locked(const hub_settings *settings, const hub_listing *listing,
                          const hub_file *file, keel_error *err) {
    return verify_download(settings, listing, file, NULL, err);
}

keel_status verify_conversion(const hub_settings *settings, const char *path, const hex_digest *key,
                              keel_error *err) {
    hub_file file = {.path = strrchr(path, '/') + 1};
    return verify((verification){settings, path, file, .lock = key}, true, err);
}
