#include "server/http/json_output.h"

#include "base/alloc.h"

/* A packed array holds strings, each of which is the text of a run of items. They start with a byte
 * that is in no UTF-8 text. */
static const char RUN_MARK = '\xff';
enum { RUN_BYTES = 32 * KIB };

static bool is_run(const json_t *value) {
    return json_is_string(value) && *json_string_value(value) == RUN_MARK;
}

static void append_plain(strbuf *out, const json_t *value) {
    json_append(out, value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
}

static void append_and_free(strbuf *out, json_t *value) {
    append_plain(out, value);
    json_decref(value);
}

json_t *packed_array(item_maker *make, const void *user, size_t first, size_t end) {
    json_t *runs = json_array();
    strbuf run = {0};
    for (size_t i = first; runs && i < end; i++) {
        strbuf_putc(&run, (char)(run.size ? ',' : RUN_MARK));
        append_and_free(&run, make(user, i));
        if (run.size < RUN_BYTES && i + 1 < end) continue;
        runs = with_item(runs, run.failed ? NULL : json_stringn_nocheck(run.data, run.size));
        strbuf_truncate(&run, 0);
    }
    strbuf_free(&run);
    return runs;
}

json_t *verbatim_json(slice text) {
    strbuf run = {0};
    strbuf_putc(&run, RUN_MARK);
    strbuf_append(&run, text.data, text.size);
    /* An event is one line, and in JSON a line ends only between values. */
    for (size_t at = 0; at < run.size; at++)
        if (run.data[at] == '\n' || run.data[at] == '\r') run.data[at] = ' ';
    json_t *value = run.failed ? NULL : json_stringn_nocheck(run.data, run.size);
    strbuf_free(&run);
    return value;
}

json_t *packed_text(slice items) {
    return with_item(json_array(), verbatim_json(items));
}

static size_t packed_bytes(const json_t *value) {
    size_t bytes = is_run(value) ? json_string_length(value) : 0;
    const char *key;
    json_t *field;
    json_object_foreach((json_t *)value, key, field) bytes += packed_bytes(field);
    for (size_t i = 0; i < json_array_size(value); i++)
        bytes += packed_bytes(json_array_get(value, i));
    return bytes;
}

static void append_value(strbuf *out, const json_t *value);

static void append_object(strbuf *out, const json_t *object) {
    const char *key;
    json_t *value;
    size_t count = 0;
    strbuf_putc(out, '{');
    json_object_foreach((json_t *)object, key, value) {
        if (count++) strbuf_putc(out, ',');
        append_and_free(out, json_string(key));
        strbuf_putc(out, ':');
        append_value(out, value);
    }
    strbuf_putc(out, '}');
}

static void append_array(strbuf *out, const json_t *array) {
    strbuf_putc(out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i) strbuf_putc(out, ',');
        append_value(out, json_array_get(array, i));
    }
    strbuf_putc(out, ']');
}

static void append_value(strbuf *out, const json_t *value) {
    if (json_is_object(value))
        append_object(out, value);
    else if (json_is_array(value))
        append_array(out, value);
    else if (is_run(value))
        strbuf_append(out, json_string_value(value) + 1, json_string_length(value) - 1);
    else
        append_plain(out, value);
}

void response_append(strbuf *out, const json_t *value) {
    /* Growing by steps would leave copies behind, while room that is not written costs nothing. */
    size_t bytes = packed_bytes(value);
    if (bytes > RUN_BYTES && !RESERVE(out->data, out->capacity, out->size + 2 * bytes))
        out->failed = true;
    append_value(out, value);
}
