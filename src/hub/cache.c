#include "hub/cache.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "hub/choose.h"
#include "os/file.h"

#define HASH_STEP (8 * MIB)

enum { DEPTH_LIMIT = 16, KEY_DIGITS_SHOWN = 16 };

path_text cache_in_repo(const hub_settings *settings, const char *path) {
    return format_path("%s/models--%s--%s/%s", settings->cache.text, settings->address.owner,
                       settings->address.name, path);
}

path_text cache_blob(const hub_settings *settings, const hub_file *file, const char *suffix) {
    return cache_in_repo(settings, format_path("blobs/%s%s", file->hash.text, suffix).text);
}

path_text cache_snapshot(const hub_settings *settings, const hub_listing *listing,
                         const char *path) {
    return cache_in_repo(
        settings,
        format_path("snapshots/%s%s%s", listing->commit.text, path[0] ? "/" : "", path).text);
}

path_text cache_stored(const hub_settings *settings, const hub_listing *listing,
                       const hub_file *file) {
    path_text blob = cache_blob(settings, file, ""),
              named = cache_snapshot(settings, listing, file->path), target;
    bool is_copy =
        file_exists(named.text) && !link_read(named.text, target.text, sizeof target.text);
    return is_copy || !file->hash.text[0] ? named : blob;
}

path_text cache_conversion(const hub_settings *settings, const hub_listing *listing,
                           file_filter filter, const char *type, int version, hex_digest *key) {
    digest hash = digest_sha256();
    for (size_t i = 0; i < listing->count; i++) {
        const hub_file *file = &listing->files[i];
        if (!is_chosen(file, filter)) continue;
        const char *source = file->hash.text[0] ? file->hash.text : listing->commit.text;
        digest_add(&hash, file->path, strlen(file->path) + 1);
        digest_add(&hash, source, strlen(source) + 1);
    }
    *key = digest_finish(hash);
    return cache_in_repo(settings,
                         format_path("keel/v%d/%.*s/%s-%s.gguf", version, KEY_DIGITS_SHOWN,
                                     key->text, settings->address.name, type)
                             .text);
}

path_text cache_projector_of(const char *conversion) {
    return format_path("%s.mmproj", conversion);
}

static keel_status list_conversions(const char *folder, int depth, strbuf *paths, keel_error *err) {
    enum { AT_FILES = 2 };
    strbuf names = {0};
    keel_status status = folder_names(folder, &names, err);
    FOR_EACH_NAME (name, &names) {
        path_text path = format_path("%s/%s", folder, name);
        if (depth == AT_FILES && is_gguf(name))
            strbuf_append(paths, path.text, strlen(path.text) + 1);
        else if (depth < AT_FILES && status == KEEL_OK)
            status = list_conversions(path.text, depth + 1, paths, err);
    }
    strbuf_free(&names);
    return paths->failed ? FAIL_MEMORY(err, "the cache's listing") : status;
}

keel_status cache_conversions(const hub_settings *settings, strbuf *paths, keel_error *err) {
    return list_conversions(cache_in_repo(settings, "keel").text, 0, paths, err);
}

keel_status cache_lock(const hub_settings *settings, const char *name, file_lock *lock,
                       keel_error *err) {
    path_text path = format_path("%s/.locks/models--%s--%s/%s.lock", settings->cache.text,
                                 settings->address.owner, settings->address.name, name);
    TRY(make_parent_folders(path.text, err));
    for (bool first = true, taken;; first = false) {
        TRY(file_lock_try(path.text, lock, &taken, err));
        if (taken) return KEEL_OK;
        if (first)
            log_line(LOG_INFO, "waiting for another program that is fetching %s", settings->repo);
        TRY(hub_wait(settings, "waiting", 0.1, err));
    }
}

keel_status cache_hash(const hub_settings *settings, const hub_file *file, const char *path,
                       uint64_t *size, digest *hash, keel_error *err) {
    *hash =
        is_hex_digest(file->hash.text, SHA1_DIGITS) ? digest_git_blob(file->size) : digest_sha256();
    file_map map;
    TRY(file_map_open(path, &map, err));
    *size = MIN(*size, map.size);
    path_text label = format_path("checking %s", file->path);
    keel_status status = KEEL_OK;
    for (size_t at = 0; status == KEEL_OK && at < *size; at += HASH_STEP) {
        status = hub_report(settings, label.text, at, *size, err);
        size_t part = MIN(HASH_STEP, *size - at);
        digest_add(hash, map.data + at, part);
        file_map_done_with(map.data + at, part);
    }
    file_map_close(&map);
    return status;
}

keel_status cache_link(const hub_settings *settings, const hub_listing *listing,
                       const hub_file *file, keel_error *err) {
    path_text path = cache_snapshot(settings, listing, file->path), target = {"../../"};
    for (const char *at = file->path; (at = strchr(at, '/')); at++)
        target = format_path("../%s", target.text);
    target = format_path("%sblobs/%s", target.text, file->hash.text);
    TRY(make_parent_folders(path.text, err));
    keel_status status = link_create(target.text, path.text, err);
    if (status != KEEL_ERROR_UNSUPPORTED) return status;
    return file_move(cache_blob(settings, file, "").text, path.text, err);
}

static path_text ref_path(const hub_settings *settings) {
    return cache_in_repo(settings, format_path("refs/%s", settings->address.revision).text);
}

/* Leaves `commit` empty if the file is absent or damaged. */
static keel_status read_ref(const char *path, hex_digest *commit, keel_error *err) {
    strbuf text = {0};
    keel_status status = file_read(path, KIB, &text, err);
    strbuf_truncate(&text, strcspn(strbuf_string(&text), "\r\n"));
    *commit = (hex_digest){""};
    if (is_hex_digest(text.data, SHA1_DIGITS)) memcpy(commit->text, text.data, SHA1_DIGITS);
    strbuf_free(&text);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

keel_status cache_set_ref(const hub_settings *settings, const hub_listing *listing,
                          keel_error *err) {
    if (strcmp(settings->address.revision, listing->commit.text) == 0) return KEEL_OK;
    path_text path = ref_path(settings);
    hex_digest current;
    TRY(read_ref(path.text, &current, err));
    if (strcmp(current.text, listing->commit.text) == 0) return KEEL_OK;
    TRY(make_parent_folders(path.text, err));
    return file_write(path.text, &(slice){listing->commit.text, SHA1_DIGITS}, 1, err);
}

/* Appends the commit of each ref at or under `path`, and a space. */
static keel_status list_refs(const char *path, int depth, strbuf *commits, keel_error *err) {
    if (!file_is_folder(path)) {
        hex_digest commit;
        TRY(read_ref(path, &commit, err));
        strbuf_printf(commits, "%s ", commit.text);
        return commits->failed ? FAIL_MEMORY(err, "the cache's listing") : KEEL_OK;
    }
    strbuf names = {0};
    keel_status status = depth < DEPTH_LIMIT ? folder_names(path, &names, err) : KEEL_OK;
    for (size_t at = 0; status == KEEL_OK && at < names.size; at += strlen(names.data + at) + 1)
        status =
            list_refs(format_path("%s/%s", path, names.data + at).text, depth + 1, commits, err);
    strbuf_free(&names);
    return status;
}

typedef struct {
    const char *commit;
    int64_t modified;
} dated_commit;

static int newest_first(const void *first, const void *second) {
    const dated_commit *a = first, *b = second;
    if (a->modified != b->modified) return a->modified > b->modified ? -1 : 1;
    return strcmp(a->commit, b->commit);
}

static keel_status order_commits(const hub_settings *settings, const strbuf *names,
                                 const char *refs, strbuf *commits, keel_error *err) {
    const char *revision = settings->address.revision;
    hex_digest head;
    TRY(read_ref(ref_path(settings).text, &head, err));
    dated_commit *dated = NEW_ARRAY(dated_commit, names->size / SHA1_DIGITS);
    if (!dated) return FAIL_MEMORY(err, "the cache's listing");
    size_t count = 0;
    for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1) {
        const char *name = names->data + at;
        bool is_head = strcmp(name, head.text) == 0 || strcmp(name, revision) == 0;
        if (!is_head && (strcmp(revision, MAIN_BRANCH) != 0 || has_word(refs, slice_of(name))))
            continue;
        file_facts facts;
        if (is_hex_digest(name, SHA1_DIGITS) &&
            file_examine(cache_in_repo(settings, format_path("snapshots/%s", name).text).text,
                         &facts))
            dated[count++] = (dated_commit){name, is_head ? INT64_MAX : facts.modified};
    }
    qsort(dated, count, sizeof *dated, newest_first);
    for (size_t i = 0; i < count; i++) strbuf_append(commits, dated[i].commit, SHA1_DIGITS + 1);
    mem_free(dated);
    return commits->failed ? FAIL_MEMORY(err, "the cache's listing") : KEEL_OK;
}

keel_status cache_commits(const hub_settings *settings, strbuf *commits, keel_error *err) {
    strbuf names = {0}, refs = {0};
    keel_status status = folder_names(cache_in_repo(settings, "snapshots").text, &names, err);
    if (status == KEEL_OK) status = list_refs(cache_in_repo(settings, "refs").text, 0, &refs, err);
    if (status == KEEL_OK) status = order_commits(settings, &names, refs.data, commits, err);
    strbuf_free(&refs);
    strbuf_free(&names);
    return status;
}

static keel_status list_file(const char *location, const char *path, hub_listing *listing,
                             keel_error *err) {
    if (is_gguf(path) && !file_exists(location)) return KEEL_OK;
    hub_file file = {0};
    path_text target;
    const char *slash =
        link_read(location, target.text, sizeof target.text) ? strrchr(target.text, '/') : NULL;
    if (slash && is_file_hash(slash + 1)) memcpy(file.hash.text, slash + 1, strlen(slash + 1));
    return listing_add(listing, path, file, err);
}

static keel_status list_folder(const hub_settings *settings, const char *folder, int depth,
                               hub_listing *listing, keel_error *err) {
    strbuf names = {0};
    keel_status status = folder_names(cache_snapshot(settings, listing, folder).text, &names, err);
    for (size_t at = 0; status == KEEL_OK && at < names.size; at += strlen(names.data + at) + 1) {
        path_text path = format_path("%s%s%s", folder, depth ? "/" : "", names.data + at);
        path_text location = cache_snapshot(settings, listing, path.text);
        if (!file_is_folder(location.text))
            status = list_file(location.text, path.text, listing, err);
        else if (depth < DEPTH_LIMIT)
            status = list_folder(settings, path.text, depth + 1, listing, err);
    }
    strbuf_free(&names);
    return status;
}

keel_status cache_list(const hub_settings *settings, const char *commit, hub_listing *listing,
                       keel_error *err) {
    memcpy(listing->commit.text, commit, SHA1_DIGITS + 1);
    TRY(list_folder(settings, "", 0, listing, err));
    listing_sort(listing);
    return KEEL_OK;
}
