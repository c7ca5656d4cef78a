#include "hub/convert/chat_templates.h"

#include <ctype.h>

#include "hub/convert/vocab.h"

#define TEMPLATE_KEY "tokenizer.chat_template"

enum { MAX_TEMPLATES = 16 };

typedef struct {
    gguf_writer *writer;
    char keys[MAX_TEMPLATES][96];
    size_t count;
} template_list;

/* False if there are too many, or if the name is empty, too long or taken. */
static bool add_template(template_list *list, slice name, slice text) {
    if (list->count == MAX_TEMPLATES || name.size == 0) return false;
    char *key = list->keys[list->count];
    size_t size = sizeof TEMPLATE_KEY + name.size;
    if (size >= sizeof list->keys[0]) return false;
    if (slice_is(name, "default")) {
        memcpy(key, TEMPLATE_KEY, sizeof TEMPLATE_KEY);
    } else {
        memcpy(key, TEMPLATE_KEY ".", sizeof TEMPLATE_KEY);
        for (size_t i = 0; i < name.size; i++)
            key[sizeof TEMPLATE_KEY + i] = isalnum((uint8_t)name.data[i]) ? name.data[i] : '_';
    }
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->keys[i], key) == 0) return false;
    list->count++;
    gguf_add_string(list->writer, key, text);
    return true;
}

static void write_names(const template_list *list) {
    slice names[MAX_TEMPLATES];
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->keys[i], TEMPLATE_KEY) != 0)
            names[count++] = slice_of(list->keys[i] + sizeof TEMPLATE_KEY);
    if (count) gguf_add_array(list->writer, "tokenizer.chat_templates", GGUF_STRING, names, count);
}

static keel_status add_from_file(template_list *list, const char *folder, const char *file,
                                 const char *name, keel_error *err) {
    if (!folder_has(folder, file)) return KEEL_OK;
    strbuf text = {0};
    keel_status status = folder_read_text(folder, file, &text, err);
    if (status == KEEL_OK) add_template(list, slice_of(name), strbuf_slice(&text));
    strbuf_free(&text);
    return status;
}

/* The value is a template, or a list of named ones. */
static keel_status add_from_json(template_list *list, const char *folder, const char *file,
                                 const json_t *value, keel_error *err) {
    bool is_valid = !value || json_is_array(value);
    if (json_is_string(value)) is_valid = add_template(list, slice_of("default"), text_of(value));
    for (size_t i = 0; is_valid && i < json_array_size(value); i++) {
        const json_t *entry = json_array_get(value, i), *text = member(entry, "template");
        is_valid = json_is_string(text) &&
                   add_template(list, text_of(member(entry, "name")), text_of(text));
    }
    if (is_valid) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "correct it, or download the file again",
                "%s: chat_template must be a string, or a list of at most %d templates with short, "
                "distinct names",
                folder_join(folder, file).text, MAX_TEMPLATES);
}

static keel_status gather(template_list *list, const char *folder, const json_t *settings,
                          keel_error *err) {
    TRY(add_from_file(list, folder, TEMPLATE_FILE, "default", err));
    TRY(add_from_file(list, folder, TOOL_TEMPLATE_FILE, "tool_use", err));
    if (list->count) return KEEL_OK;
    TRY(add_from_json(list, folder, TOKENIZER_CONFIG_FILE, member(settings, "chat_template"), err));
    if (list->count) return KEEL_OK;
    json_t *json;
    TRY(folder_read_json(folder, TEMPLATE_JSON_FILE, &json, err));
    keel_status status =
        add_from_json(list, folder, TEMPLATE_JSON_FILE, member(json, "chat_template"), err);
    json_decref(json);
    return status;
}

keel_status chat_templates_convert(const char *folder, const json_t *settings, gguf_writer *writer,
                                   keel_error *err) {
    template_list list = {.writer = writer};
    TRY(gather(&list, folder, settings, err));
    write_names(&list);
    return KEEL_OK;
}
