/* Deletes a model from Hugging Face's cache, and no file that another program put there. */
#include "base/alloc.h"
#include "hub/cache.h"
#include "hub/record.h"
#include "hub/stores.h"
#include "os/file.h"

typedef struct {
    hub_settings settings;
    hub_listing *snapshots;
    size_t count, capacity;
    uint64_t freed;
} repository;

keel_status stored_check_removable(const stored_model *m, keel_error *err) {
    if (m->store == STORE_KEEL) return KEEL_OK;
    error_set(err, KEEL_ERROR_UNSUPPORTED, "delete it in that program",
              "keel deletes only what it fetched or made, and %s is stored by %s", m->name,
              store_name(m->store));
    slice name = {m->name, strcspn(m->name, m->store == STORE_OLLAMA ? "@" : ":@")};
    if (m->store == STORE_OLLAMA)
        error_remedy(err, "`ollama rm %.*s` deletes it", SLICE_SHOWN(name));
    else if (m->store == STORE_HUGGING_FACE)
        error_remedy(err, "`hf cache rm model/%.*s` deletes all of that repository's files",
                     SLICE_SHOWN(name));
    else if (m->store != STORE_LM_STUDIO)
        error_remedy(err, "delete %s yourself", m->path);
    return KEEL_ERROR_UNSUPPORTED;
}

/* Every snapshot, whichever branch it is of, since they share blobs. */
static keel_status open_repository(repository *r, const char *model_path, keel_error *err) {
    for (const char *at = model_path; (at = strstr(at, "/models--")); at++) {
        hub_settings found = {.cache = format_path("%.*s", (int)(at - model_path), model_path)};
        path_text name = format_path("%.*s", (int)strcspn(at + 1, "/"), at + 1);
        if (enter_repository(&found, name.text) &&
            file_is_folder(cache_in_repo(&found, "keel").text))
            r->settings = found;
    }
    if (!r->settings.repo[0])
        return FAIL(err, KEEL_ERROR_IO, "run `keel list` again", "%s has moved", model_path);
    strbuf commits = {0};
    keel_status status = folder_names(cache_in_repo(&r->settings, "snapshots").text, &commits, err);
    FOR_EACH_NAME (commit, &commits) {
        if (status != KEEL_OK || !is_hex_digest(commit, SHA1_DIGITS)) continue;
        if (RESERVE(r->snapshots, r->capacity, r->count + 1)) {
            r->snapshots[r->count] = (hub_listing){0};
            status = cache_list(&r->settings, commit, &r->snapshots[r->count++], err);
        } else {
            status = FAIL_MEMORY(err, "the cache's listing");
        }
    }
    strbuf_free(&commits);
    return status;
}

static keel_status remove_bytes(repository *r, const char *path, keel_error *err) {
    file_facts facts = {0};
    file_examine(path, &facts);
    TRY(file_remove(path, err));
    r->freed += facts.size;
    record_discard(&r->settings, path);
    return KEEL_OK;
}

/* With every link to it. */
static keel_status remove_if_fetched(repository *r, const hub_listing *listing,
                                     const hub_file *file, keel_error *err) {
    path_text stored = cache_stored(&r->settings, listing, file);
    if (!was_fetched(&r->settings, stored.text)) return KEEL_OK;
    for (const hub_listing *each = r->snapshots; each < r->snapshots + r->count; each++)
        for (const hub_file *link = each->files; link < each->files + each->count; link++)
            if (file->hash.text[0] && strcmp(link->hash.text, file->hash.text) == 0)
                TRY(file_remove(cache_snapshot(&r->settings, each, link->path).text, err));
    return remove_bytes(r, stored.text, err);
}

static keel_status remove_shards(repository *r, const char *model_path, keel_error *err) {
    for (const hub_listing *each = r->snapshots; each < r->snapshots + r->count; each++) {
        path_text folder = format_path("%s/", cache_snapshot(&r->settings, each, "").text);
        if (!slice_starts_with(slice_of(model_path), slice_of(folder.text))) continue;
        const char *path = model_path + strlen(folder.text);
        /* The first goes last, so that a removal that fails can be run again. */
        for (long number = read_shard_name(path).count; number >= 1; number--) {
            const hub_file *shard = listing_find(each, path_of_shard(path, number).text);
            if (shard) TRY(remove_if_fetched(r, each, shard, err));
        }
    }
    return KEEL_OK;
}

/* Those of every version. `has_others` is set if conversions to other types remain. */
static keel_status remove_conversions(repository *r, const char *model_path, bool *has_others,
                                      keel_error *err) {
    strbuf paths = {0};
    keel_status status = cache_conversions(&r->settings, &paths, err);
    bool is_conversion = false;
    FOR_EACH_NAME (path, &paths) is_conversion |= strcmp(path, model_path) == 0;
    FOR_EACH_NAME (path, &paths) {
        if (!is_conversion || strcmp(base_name(path), base_name(model_path)) != 0) {
            *has_others = true;
            continue;
        }
        if (status == KEEL_OK) status = remove_bytes(r, cache_projector_of(path).text, err);
        if (status == KEEL_OK) status = remove_bytes(r, path, err);
    }
    strbuf_free(&paths);
    return status;
}

static bool has_models(const repository *r) {
    for (const hub_listing *each = r->snapshots; each < r->snapshots + r->count; each++)
        for (const hub_file *file = each->files; file < each->files + each->count; file++)
            if (is_model(file->path) &&
                file_exists(cache_snapshot(&r->settings, each, file->path).text))
                return true;
    return false;
}

/* Whether there is no file at or under `path`. With `remove`, its empty folders go. */
static bool is_hollow(const char *path, bool remove) {
    path_text target;
    if (!file_is_folder(path))
        return !file_exists(path) && !link_read(path, target.text, sizeof target.text);
    strbuf names = {0};
    bool hollow = folder_names(path, &names, &(keel_error){0}) == KEEL_OK;
    FOR_EACH_NAME (name, &names) hollow &= is_hollow(format_path("%s/%s", path, name).text, remove);
    strbuf_free(&names);
    if (remove) folder_discard(path);
    return hollow;
}

/* huggingface_hub calls a repository corrupt if a ref's snapshot is gone, so all or none go. */
static void remove_if_empty(const hub_settings *settings) {
    is_hollow(cache_in_repo(settings, "keel").text, true);
    if (!is_hollow(cache_in_repo(settings, "blobs").text, false) ||
        !is_hollow(cache_in_repo(settings, "snapshots").text, false) ||
        file_exists(cache_in_repo(settings, "keel").text))
        return;
    file_discard(cache_in_repo(settings, "refs/" MAIN_BRANCH).text);
    if (is_hollow(cache_in_repo(settings, "refs").text, false))
        is_hollow(cache_in_repo(settings, "").text, true);
}

static keel_status remove_model(repository *r, const char *path, keel_error *err) {
    TRY(open_repository(r, path, err));
    bool has_conversions = false;
    TRY(remove_conversions(r, path, &has_conversions, err));
    TRY(remove_shards(r, path, err));
    /* Companions serve the GGUF models, and the other files serve the conversions. */
    bool has_ggufs = has_models(r);
    for (const hub_listing *each = r->snapshots; each < r->snapshots + r->count; each++)
        for (const hub_file *file = each->files; file < each->files + each->count; file++)
            if (is_gguf(file->path) ? !has_ggufs : !has_conversions)
                TRY(remove_if_fetched(r, each, file, err));
    remove_if_empty(&r->settings);
    return KEEL_OK;
}

keel_status stored_remove(const stored_model *m, uint64_t *freed, keel_error *err) {
    TRY(stored_check_removable(m, err));
    repository r = {0};
    keel_status status = remove_model(&r, m->path, err);
    *freed += r.freed;
    for (size_t i = 0; i < r.count; i++) listing_free(&r.snapshots[i]);
    mem_free(r.snapshots);
    return status;
}
