/* The JSON in which a model's file gives its settings. */
#include "base/json_parse.h"
#include "music/system.h"

keel_status music_parse_json(const char *name, slice text, json_t **object, keel_error *err) {
    json_budget budget = json_model_budget(name);
    json_error_t fault;
    *object = json_parse_within(text, JSON_DECODE_ANY, &budget, &fault);
    if (!*object) TRY(json_check_room(&fault, name, err));
    if (json_is_object(*object)) return KEEL_OK;
    if (*object)
        error_set(err, KEEL_ERROR_FORMAT, "put its fields between { and }",
                  "%s does not hold a JSON object", name);
    else
        error_set(err, KEEL_ERROR_FORMAT, "correct it, or get the file again",
                  "%s is not JSON, at line %d, column %d: %s", name, fault.line, fault.column,
                  fault.text);
    json_decref(*object);
    *object = NULL;
    return KEEL_ERROR_FORMAT;
}

keel_status music_read_json_key(const gguf_file *file, const char *key, json_t **object,
                                keel_error *err) {
    slice text;
    TRY(gguf_get_string(file, key, &text, err));
    keel_status status = music_parse_json(key, text, object, err);
    if (status != KEEL_OK) error_prefix(err, "%s", gguf_path(file));
    return status;
}

keel_status music_read_config(const gguf_file *file, json_t *object, config_reader *read,
                              void *into, keel_error *err) {
    fields f;
    keel_status status = fields_take(&f, object, NULL, err);
    if (status == KEEL_OK) {
        read(&f, into);
        status = fields_check(&f, err);
    }
    fields_close(&f);
    if (status == KEEL_OK || status == KEEL_ERROR_MEMORY) return status;
    error_prefix(err, "the config of %s", gguf_path(file));
    error_remedy(err, "download the model's files again");
    return err->status = KEEL_ERROR_FORMAT;
}

uint32_t field_size(fields *f, const char *name, uint32_t max) {
    if (!field_value(f, name)) field_refuse(f, name, "a whole number");
    return (uint32_t)field_integer(f, name, 1, max, 1);
}

keel_status music_check_match(const gguf_file *file, const char *what, size_t own, size_t wanted,
                              keel_error *err) {
    if (own == wanted) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "use the whole files of one model",
                "%s does not suit the other files: it has %zu %s, and they call for %zu",
                gguf_path(file), own, what, wanted);
}
