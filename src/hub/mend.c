#include "hub/mend.h"

#include "gguf/gguf.h"
#include "hub/cache.h"
#include "hub/choose.h"
#include "os/file.h"
#include "os/stamps.h"

/* A file that is absent, or that keel may not read, is not malformed. */
static keel_status try_opening(const char *path, bool *is_malformed, keel_error *err) {
    gguf_file *file;
    keel_status status = gguf_open(path, &file, err);
    if (status == KEEL_OK) gguf_close(file);
    *is_malformed = status == KEEL_ERROR_FORMAT;
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

/* `judged` is the file's stamp from before it was read: another process may have mended it since.
 */
static keel_status set_aside(const hub_settings *settings, const char *path, uint64_t judged,
                             const hex_digest *lock_name, keel_error *err) {
    hub_path aside = hub_path_of("%s.damaged", path);
    file_lock lock;
    keel_status status = cache_lock(settings, lock_name->text, &lock, err);
    if (status == KEEL_OK) {
        if (stamp_file(0, path) == judged) status = file_move(path, aside.text, err);
        file_lock_release(lock);
    }
    if (status == KEEL_OK)
        log_line(LOG_WARNING,
                 "a file in the cache was damaged or edited, and is set aside; you may delete %s",
                 aside.text);
    if (status == KEEL_ERROR_IO) error_prefix(err, "%s is damaged", path);
    return status;
}

static keel_status mend_file(const hub_settings *settings, const hub_listing *listing,
                             hub_file file, bool is_suspect, keel_error *err) {
    hub_path named = cache_snapshot(settings, listing, file.path);
    hub_path stored = cache_blob(settings, &file, "");
    /* Without symbolic links, the snapshot holds the bytes. */
    if (!file_exists(stored.text)) stored = named;
    uint64_t judged = stamp_file(0, stored.text);
    file_facts facts;
    if (!file_examine(stored.text, &facts)) return KEEL_OK;
    if (!is_suspect && is_gguf(file.path)) TRY(try_opening(named.text, &is_suspect, err));
    if (!is_suspect) return KEEL_OK;
    digest hash;
    file.size = facts.size;
    TRY(cache_hash(settings, &file, stored.text, &facts.size, &hash, err));
    if (strcmp(digest_finish(hash).text, file.hash.text) == 0) return KEEL_OK;
    return set_aside(settings, stored.text, judged, &file.hash, err);
}

keel_status mend_wanted(const hub_settings *settings, const hub_listing *listing, bool hashes_all,
                        keel_error *err) {
    for (size_t i = 0; i < listing->count; i++) {
        const hub_file *file = &listing->files[i];
        if (file->wanted && file->hash.text[0])
            TRY(mend_file(settings, listing, *file, hashes_all || !is_in_lfs(file), err));
    }
    return KEEL_OK;
}

keel_status mend_conversion(const hub_settings *settings, const char *path, const hex_digest *key,
                            keel_error *err) {
    uint64_t judged = stamp_file(0, path);
    bool is_malformed;
    TRY(try_opening(path, &is_malformed, err));
    return is_malformed ? set_aside(settings, path, judged, key, err) : KEEL_OK;
}
