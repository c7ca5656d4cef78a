/* Stores that are folders of GGUF files: a user's own, LM Studio's, and llama.cpp's old cache. */
#include <stdlib.h>

#include "base/json_parse.h"
#include "base/text_file.h"
#include "hub/stores.h"
#include "os/file.h"
#include "os/tree.h"

/* PUBLISHER/MODEL/TYPE/FILE is the deepest that is in use. It also ends any loop of links. */
enum { DEPTH_LIMIT = 3 };

static keel_status list_under(stored_list *list, const char *folder, const char *group, int depth,
                              model_store store, keel_error *err) {
    strbuf names = {0};
    hub_listing files = {0};
    keel_status status = store_read_folder(folder, &names, err);
    FOR_EACH_NAME (name, &names) {
        if (status != KEEL_OK || name[0] == '.') continue;
        path_text path = format_path("%s/%s", folder, name);
        if (!file_is_folder(path.text))
            status = listing_add(&files, name, (hub_file){0}, err);
        else if (depth < DEPTH_LIMIT)
            status = list_under(list, path.text,
                                format_path("%s%s%s", group, depth ? "/" : "", name).text,
                                depth + 1, store, err);
    }
    listing_sort(&files);
    if (status == KEEL_OK) status = stored_add_group(list, group, folder, &files, store, err);
    listing_free(&files);
    strbuf_free(&names);
    return status;
}

keel_status list_folder_of(stored_list *list, const char *folder, model_store store,
                           keel_error *err) {
    return list_under(list, folder, "", 0, store, err);
}

/* Leaves `text` empty if the file cannot be read. */
static keel_status read_if_there(const char *path, strbuf *text, keel_error *err) {
    if (!file_exists(path)) return KEEL_OK;
    keel_status status = file_read(path, MIB, text, err);
    if (status == KEEL_OK) status = text_file_decode(path, text, err);
    if (status != KEEL_OK) strbuf_truncate(text, 0);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

/* Its settings may move the models out of its own folder. */
static keel_status list_lm_studio_at(stored_list *list, const char *root, keel_error *err) {
    strbuf text = {0};
    keel_status status = read_if_there(format_path("%s/settings.json", root).text, &text, err);
    json_error_t fault;
    json_t *settings = status == KEEL_OK ? json_parse(strbuf_slice(&text), 0, &fault) : NULL;
    if (status == KEEL_OK && !settings && json_lacked_memory(&fault))
        status = FAIL_MEMORY(err, "LM Studio's settings");
    const char *moved = json_string_value(json_object_get(settings, "downloadsFolder"));
    path_text folder = moved && *moved ? format_path("%s", moved) : format_path("%s/models", root);
    json_decref(settings);
    strbuf_free(&text);
    return status == KEEL_OK ? list_folder_of(list, folder.text, STORE_LM_STUDIO, err) : status;
}

keel_status list_lm_studio(stored_list *list, keel_error *err) {
    const char *home = home_folder();
    if (!home) return KEEL_OK;
    strbuf pointer = {0};
    keel_status status =
        read_if_there(format_path("%s/.lmstudio-home-pointer", home).text, &pointer, err);
    strbuf_truncate(&pointer, strcspn(strbuf_string(&pointer), "\r\n"));
    if (status == KEEL_OK && pointer.size) status = list_lm_studio_at(list, pointer.data, err);
    strbuf_free(&pointer);
    TRY(status);
    TRY(list_lm_studio_at(list, format_path("%s/.lmstudio", home).text, err));
    return list_lm_studio_at(list, format_path("%s/.cache/lm-studio", home).text, err);
}

keel_status list_llama_cpp(stored_list *list, keel_error *err) {
    const char *chosen = getenv("LLAMA_CACHE");
    path_text cache;
    if (!(chosen && *chosen) && !user_cache_folder(cache.text, sizeof cache.text)) return KEEL_OK;
    path_text folder =
        chosen && *chosen ? format_path("%s", chosen) : format_path("%s/llama.cpp", cache.text);
    /* Its subfolders are a Hugging Face cache. */
    return list_under(list, folder.text, "", DEPTH_LIMIT, STORE_LLAMA_CPP, err);
}
