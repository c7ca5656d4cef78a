/* Hugging Face's cache as a store, which keel shares with llama.cpp and huggingface_hub. */
#include <stdio.h>

#include "hub/cache.h"
#include "hub/record.h"
#include "hub/stores.h"
#include "os/file.h"

bool enter_repository(hub_settings *settings, const char *folder_name) {
    if (!slice_starts_with(slice_of(folder_name), slice_of("models--"))) return false;
    const char *owner = folder_name + strlen("models--"), *gap = strstr(owner, "--");
    if (!gap) return false;
    snprintf(settings->repo, sizeof settings->repo, "%.*s/%s", (int)(gap - owner), owner, gap + 2);
    return address_parse(settings->repo, NULL, &settings->address, &(keel_error){0}) == KEEL_OK;
}

static keel_status list_snapshot(stored_list *list, const hub_settings *settings,
                                 const char *commit, keel_error *err) {
    hub_listing files = {0};
    size_t first = list->count;
    keel_status status = cache_list(settings, commit, &files, err);
    path_text folder = cache_snapshot(settings, &files, "");
    if (status == KEEL_OK)
        status =
            stored_add_group(list, settings->repo, folder.text, &files, STORE_HUGGING_FACE, err);
    for (size_t i = first; status == KEEL_OK && i < list->count; i++) {
        const hub_file *file = listing_find(&files, list->models[i].path + strlen(folder.text) + 1);
        if (file && was_fetched(settings, cache_stored(settings, &files, file).text))
            list->models[i].store = STORE_KEEL;
    }
    listing_free(&files);
    return status;
}

/* Of the conversions to one type, only the latest is listed. */
static bool is_latest(const strbuf *paths, const char *path) {
    file_facts own = {0}, theirs;
    file_examine(path, &own);
    FOR_EACH_NAME (other, paths) {
        if (strcmp(base_name(other), base_name(path)) == 0 && file_examine(other, &theirs) &&
            (theirs.modified == own.modified ? strcmp(other, path) > 0
                                             : theirs.modified > own.modified))
            return false;
    }
    return true;
}

static keel_status list_repository(stored_list *list, const hub_settings *settings,
                                   keel_error *err) {
    strbuf commits = {0}, conversions = {0};
    keel_status status = cache_commits(settings, &commits, err);
    FOR_EACH_NAME (commit, &commits) {
        if (status == KEEL_OK) status = list_snapshot(list, settings, commit, err);
    }
    if (status == KEEL_OK) status = cache_conversions(settings, &conversions, err);
    FOR_EACH_NAME (path, &conversions) {
        if (status != KEEL_OK || !is_latest(&conversions, path)) continue;
        path_text name = format_path("%s:%.*s", settings->repo, SLICE_SHOWN(type_in_name(path)));
        path_text projector = cache_projector_of(path);
        stored_model *m;
        status = stored_add(list, name.text, path, STORE_KEEL, &m, err);
        if (status == KEEL_OK && m && file_exists(projector.text))
            status = stored_set(m, "mmproj", projector.text, err);
    }
    strbuf_free(&conversions);
    strbuf_free(&commits);
    return status == KEEL_ERROR_IO ? KEEL_OK : status;
}

static keel_status list_cache(stored_list *list, hub_settings *settings, keel_error *err) {
    strbuf names = {0};
    keel_status status = store_read_folder(settings->cache.text, &names, err);
    FOR_EACH_NAME (name, &names) {
        if (status == KEEL_OK && enter_repository(settings, name))
            status = list_repository(list, settings, err);
    }
    strbuf_free(&names);
    return status;
}

keel_status list_hub_caches(stored_list *list, keel_error *err) {
    hub_settings settings = {0};
    if (hub_locate_caches(&settings, err) != KEEL_OK) return KEEL_OK;
    TRY(list_cache(list, &settings, err));
    settings.cache = settings.other_cache;
    return list_cache(list, &settings, err);
}
