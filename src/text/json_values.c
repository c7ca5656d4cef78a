#include "text/json_values.h"

#include "text/utf8.h"

json_t *json_text(slice text) {
    strbuf valid = {0};
    for (size_t at = 0; at < text.size; at++) {
        size_t size = utf8_valid_size((slice){text.data + at, text.size - at});
        strbuf_append(&valid, text.data + at, size);
        at += size;
        if (at < text.size) strbuf_puts(&valid, "\xef\xbf\xbd");
    }
    json_t *string = valid.failed ? NULL : json_stringn(strbuf_string(&valid), valid.size);
    strbuf_free(&valid);
    return string;
}

static json_t *unless_failed(json_t *container, int failed) {
    if (!failed) return container;
    json_decref(container);
    return NULL;
}

json_t *with_item(json_t *array, json_t *value) {
    return unless_failed(array, json_array_append_new(array, value));
}

json_t *with_field(json_t *object, const char *key, json_t *value) {
    return unless_failed(object, json_object_set_new(object, key, value));
}

json_t *with_fields(json_t *object, json_t *value) {
    return unless_failed(object, json_object_update_new(object, value));
}

json_t *json_duplicate(const json_t *value) {
    json_t *copy = json_copy((json_t *)value);
    return unless_failed(copy, json_object_size(copy) != json_object_size(value) ||
                                   json_array_size(copy) != json_array_size(value));
}

static int append_dumped(const char *data, size_t size, void *text) {
    strbuf_append(text, data, size);
    return 0;
}

void json_append(strbuf *text, const json_t *value, size_t flags) {
    if (!value || json_dump_callback(value, append_dumped, text, flags) != 0) text->failed = true;
}
