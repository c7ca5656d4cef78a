#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "hub/stores.h"
#include "os/file.h"
#include "os/tree.h"

#define WHAT "the list of models"

const char *store_name(model_store store) {
    static const char *const names[] = {[STORE_FOLDER] = "folder",
                                        [STORE_KEEL] = "keel",
                                        [STORE_HUGGING_FACE] = "huggingface",
                                        [STORE_OLLAMA] = "ollama",
                                        [STORE_LM_STUDIO] = "lmstudio",
                                        [STORE_LLAMA_CPP] = "llama.cpp"};
    return names[store];
}

keel_status store_read_folder(const char *folder, strbuf *names, keel_error *err) {
    keel_status status = folder_names(folder, names, err);
    if (status != KEEL_ERROR_IO) return status;
    log_line(LOG_DEBUG, "%s", err->cause);
    return KEEL_OK;
}

static const stored_model *find_exactly(const stored_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcasecmp(list->models[i].name, name) == 0) return &list->models[i];
    return NULL;
}

keel_status stored_add(stored_list *list, const char *name, const char *path, model_store store,
                       stored_model **added, keel_error *err) {
    *added = NULL;
    file_facts facts;
    if (!file_examine(path, &facts) || file_is_folder(path)) return KEEL_OK;
    path_text unique = format_path("%s", name);
    make_printable(unique.text);
    const stored_model *twin = find_exactly(list, unique.text);
    if (twin && !file_is_same(twin->path, path))
        unique = format_path("%s@%s", unique.text, store_name(store));
    if (find_exactly(list, unique.text)) return KEEL_OK;
    if (!RESERVE(list->models, list->capacity, list->count + 1)) return FAIL_MEMORY(err, WHAT);
    stored_model m = {.name = mem_strdup(unique.text),
                      .path = mem_strdup(path),
                      .store = store,
                      .bytes = facts.size,
                      .modified = facts.modified};
    *added = &list->models[list->count++];
    **added = m;
    return m.name && m.path ? KEEL_OK : FAIL_MEMORY(err, WHAT);
}

keel_status stored_set(stored_model *m, const char *name, const char *value, keel_error *err) {
    if (!RESERVE(m->settings, m->setting_capacity, m->setting_count + 1))
        return FAIL_MEMORY(err, WHAT);
    char *copy = mem_strdup(value);
    if (!copy) return FAIL_MEMORY(err, WHAT);
    m->settings[m->setting_count++] = (stored_setting){name, copy};
    return KEEL_OK;
}

static bool is_whole_model(const hub_listing *files, const char *path) {
    return is_model(path) && has_all_shards(files, path);
}

/* Its type, or if that would not tell it from the others, its whole name. -hf takes either. */
static path_text name_in_group(const char *group, const hub_listing *files, const char *path,
                               model_store store) {
    slice tag = type_in_name(path);
    size_t models = 0, alike = 0;
    for (const hub_file *file = files->files; file < files->files + files->count; file++) {
        if (!is_whole_model(files, file->path)) continue;
        models++;
        alike += slice_equal(type_in_name(file->path), tag);
    }
    if (models == 1 && (store == STORE_FOLDER || !tag.size)) return format_path("%s", group);
    if (alike > 1 || !tag.size) tag = (slice){path, (size_t)read_shard_name(path).stem_size};
    return format_path("%s:%.*s", group, (int)tag.size, tag.data);
}

static keel_status add_parts(stored_model *m, const char *folder, const hub_listing *files,
                             const char *path, bool with_companions, keel_error *err) {
    static const char *const flags[COMPANION_COUNT] = {
        [COMPANION_PROJECTOR] = "mmproj", [COMPANION_MTP] = "spec-draft-model"};
    for (long number = 2; number <= read_shard_name(path).count; number++) {
        file_facts facts = {0};
        file_examine(format_path("%s/%s", folder, path_of_shard(path, number).text).text, &facts);
        m->bytes += facts.size;
    }
    for (companion_kind kind = 0; with_companions && kind < COMPANION_COUNT; kind++) {
        const hub_file *found = find_companion(files, path, kind);
        if (found)
            TRY(stored_set(m, flags[kind], format_path("%s/%s", folder, found->path).text, err));
    }
    return KEEL_OK;
}

keel_status stored_add_group(stored_list *list, const char *group, const char *folder,
                             const hub_listing *files, model_store store, keel_error *err) {
    for (const hub_file *file = files->files; file < files->files + files->count; file++) {
        const char *path = file->path;
        if (!is_whole_model(files, path)) continue;
        /* Loose files have nothing to do with each other. */
        path_text name = *group ? name_in_group(group, files, path, store)
                                : format_path("%.*s", read_shard_name(path).stem_size, path);
        stored_model *m;
        TRY(stored_add(list, name.text, format_path("%s/%s", folder, path).text, store, &m, err));
        if (m) TRY(add_parts(m, folder, files, path, *group, err));
    }
    return KEEL_OK;
}

static int by_name(const void *first, const void *second) {
    return strcasecmp(((const stored_model *)first)->name, ((const stored_model *)second)->name);
}

static void sort(stored_list *list) {
    if (list->count) qsort(list->models, list->count, sizeof *list->models, by_name);
}

keel_status stored_list_all(stored_list *list, keel_error *err) {
    TRY(list_hub_caches(list, err));
    TRY(list_ollama(list, err));
    TRY(list_lm_studio(list, err));
    TRY(list_llama_cpp(list, err));
    sort(list);
    return KEEL_OK;
}

keel_status stored_list_folder(stored_list *list, const char *folder, keel_error *err) {
    if (!file_is_folder(folder))
        return FAIL(err, KEEL_ERROR_IO, "give a folder that holds GGUF files",
                    "there is no folder %s", folder);
    strbuf names = {0};
    keel_status status = folder_names(folder, &names, err);
    strbuf_free(&names);
    TRY(status);
    TRY(list_folder_of(list, folder, STORE_FOLDER, err));
    sort(list);
    return KEEL_OK;
}

void stored_model_free(stored_model *m) {
    for (size_t i = 0; i < m->setting_count; i++) mem_free(m->settings[i].value);
    mem_free(m->settings);
    mem_free(m->name);
    mem_free(m->path);
}

void stored_list_free(stored_list *list) {
    for (size_t i = 0; i < list->count; i++) stored_model_free(&list->models[i]);
    mem_free(list->models);
    *list = (stored_list){0};
}

static bool has_name_before_tag(const stored_model *m, const char *name) {
    size_t size = strlen(name);
    return strncasecmp(m->name, name, size) == 0 && m->name[size] == ':';
}

const stored_model *stored_find(const stored_list *list, const char *name) {
    const stored_model *found = find_exactly(list, name);
    if (!found) found = find_exactly(list, format_path("%s:latest", name).text);
    if (found) return found;
    size_t matches = 0;
    for (size_t i = 0; i < list->count; i++) {
        const stored_model *m = &list->models[i];
        if (has_name_before_tag(m, name)) found = m, matches++;
    }
    return matches == 1 ? found : NULL;
}

keel_status stored_refuse_ambiguous(const stored_list *list, const char *name, keel_error *err) {
    for (const stored_model *m = list->models; m < list->models + list->count; m++) {
        if (!has_name_before_tag(m, name)) continue;
        error_set(err, KEEL_ERROR_ARGUMENT, "", "several models are named %.200s", name);
        error_remedy(err, "add the tag that `keel list` shows, as in %.200s", m->name);
        return KEEL_ERROR_ARGUMENT;
    }
    return KEEL_OK;
}
