/* Ollama's store:
 *
 *   manifests/HOST/NAMESPACE/MODEL/TAG   JSON that lists the model's layers, by kind and digest
 *   blobs/sha256-HASH                    a layer: the GGUF file, a projector, settings and so on
 */
#include <stdlib.h>

#include "base/json_parse.h"
#include "hub/stores.h"
#include "os/file.h"
#include "os/resources.h"
#include "os/tree.h"

#define LAYER_KIND "application/vnd.ollama.image."

enum { NAME_PARTS = 4 };

typedef struct {
    const char *theirs, *flag;
} renaming;

static const renaming file_layers[] = {{"projector", "mmproj"},
                                       {"adapter", "lora"},
                                       {"draft", "spec-draft-model"},
                                       {"system", "system-prompt-file"},
                                       {"messages", "messages-file"}};

/* Its num_ctx is left out: keel gives a model all the context that fits. */
static const renaming parameters[] = {{"temperature", "temp"},
                                      {"top_k", "top-k"},
                                      {"top_p", "top-p"},
                                      {"min_p", "min-p"},
                                      {"typical_p", "typical"},
                                      {"repeat_penalty", "repeat-penalty"},
                                      {"repeat_last_n", "repeat-last-n"},
                                      {"presence_penalty", "presence-penalty"},
                                      {"frequency_penalty", "frequency-penalty"},
                                      {"seed", "seed"},
                                      {"num_predict", "n-predict"}};

/* `json` is NULL for a file that cannot be read or parsed. */
static keel_status read_json(const char *path, json_t **json, keel_error *err) {
    *json = NULL;
    strbuf text = {0};
    keel_status status = file_read(path, MIB, &text, err);
    json_error_t fault;
    if (status == KEEL_OK) *json = json_parse(strbuf_slice(&text), 0, &fault);
    if (status == KEEL_OK && !*json && json_lacked_memory(&fault)) status = FAIL_MEMORY(err, path);
    strbuf_free(&text);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

/* Empty if the manifest has no layer of that kind. */
static path_text find_layer(const char *root, const json_t *manifest, const char *kind) {
    const json_t *layers = json_object_get(manifest, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        const char *type = json_string_value(json_object_get(layer, "mediaType"));
        const char *hash = json_string_value(json_object_get(layer, "digest"));
        if (!type || !hash || strcmp(type, format_path(LAYER_KIND "%s", kind).text) != 0 ||
            !slice_starts_with(slice_of(hash), slice_of("sha256:")))
            continue;
        hash += strlen("sha256:");
        if (is_hex_digest(hash, SHA256_DIGITS))
            return format_path("%s/blobs/sha256-%s", root, hash);
    }
    return (path_text){""};
}

static keel_status set_parameters(stored_model *m, const json_t *given, keel_error *err) {
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        const json_t *value = json_object_get(given, parameters[i].theirs);
        if (json_is_number(value))
            TRY(stored_set(m, parameters[i].flag,
                           format_path("%.10g", json_number_value(value)).text, err));
    }
    const json_t *stops = json_object_get(given, "stop");
    for (size_t i = 0; i < json_array_size(stops); i++) {
        const char *stop = json_string_value(json_array_get(stops, i));
        if (stop) TRY(stored_set(m, "reverse-prompt", stop, err));
    }
    return KEEL_OK;
}

static keel_status add_model(stored_list *list, const char *root, const char *name,
                             const json_t *manifest, keel_error *err) {
    stored_model *m;
    TRY(stored_add(list, name, find_layer(root, manifest, "model").text, STORE_OLLAMA, &m, err));
    if (!m) return KEEL_OK;
    for (size_t i = 0; i < COUNT_OF(file_layers); i++) {
        path_text path = find_layer(root, manifest, file_layers[i].theirs);
        if (*path.text) TRY(stored_set(m, file_layers[i].flag, path.text, err));
    }
    json_t *given;
    TRY(read_json(find_layer(root, manifest, "params").text, &given, err));
    keel_status status = set_parameters(m, given, err);
    json_decref(given);
    return status;
}

/* As `ollama list` shows it. */
static path_text short_name(const char *parts) {
    const char *const usual[] = {"registry.ollama.ai/library/", "registry.ollama.ai/", ""};
    size_t i = 0;
    while (!slice_starts_with(slice_of(parts), slice_of(usual[i]))) i++;
    const char *start = parts + strlen(usual[i]), *tag = base_name(parts);
    return format_path("%.*s:%s", (int)(tag - 1 - start), start, tag);
}

static keel_status list_manifests(stored_list *list, const char *root, const char *parts, int depth,
                                  keel_error *err) {
    path_text path = format_path("%s/manifests/%s", root, parts);
    if (depth == NAME_PARTS) {
        json_t *manifest;
        TRY(read_json(path.text, &manifest, err));
        keel_status status =
            manifest ? add_model(list, root, short_name(parts).text, manifest, err) : KEEL_OK;
        json_decref(manifest);
        return status;
    }
    strbuf names = {0};
    keel_status status = store_read_folder(path.text, &names, err);
    FOR_EACH_NAME (name, &names) {
        path_text longer = format_path("%s%s%s", parts, depth ? "/" : "", name);
        if (status == KEEL_OK) status = list_manifests(list, root, longer.text, depth + 1, err);
    }
    strbuf_free(&names);
    return status;
}

keel_status list_ollama(stored_list *list, keel_error *err) {
    /* Where its installer, distributions' packages and the snap run it as a service. */
    static const char *const services[] = {"/usr/share/ollama/.ollama/models",
                                           "/var/lib/ollama/.ollama/models", "/var/lib/ollama",
                                           "/var/snap/ollama/common/models"};
    const char *chosen = getenv("OLLAMA_MODELS"), *home = home_folder();
    if (chosen && *chosen) TRY(list_manifests(list, chosen, "", 0, err));
    if (home) TRY(list_manifests(list, format_path("%s/.ollama/models", home).text, "", 0, err));
    for (size_t i = 0; i < COUNT_OF(services); i++)
        TRY(list_manifests(list, format_path("%s%s", system_root(), services[i]).text, "", 0, err));
    return KEEL_OK;
}
