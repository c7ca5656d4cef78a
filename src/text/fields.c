#include "text/fields.h"

#include <math.h>
#include <stdio.h>

#include "base/json_parse.h"
#include "base/text_file.h"
#include "text/json_values.h"
#include "text/utf8.h"

#define REMEDY_JSON "send one JSON object, in UTF-8"

/* The parser recurses, so the depth is checked first. */
static bool is_too_deep(slice text) {
    long depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.size && depth <= MAX_JSON_DEPTH; i++) {
        char c = text.data[i];
        if (c == '"') in_string = !in_string;
        if (in_string)
            i += c == '\\';
        else
            depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    }
    return depth > MAX_JSON_DEPTH;
}

keel_status fields_parse(slice text, json_t **value, keel_error *err) {
    /* A body that curl takes from a file may start with its editor's byte order mark. */
    text = without_byte_order_mark(text);
    if (!text.size) return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_JSON, "the request has no body");
    if (is_too_deep(text))
        return FAIL(err, KEEL_ERROR_LIMIT, "nest it less deeply",
                    "the body's JSON is more than %d levels deep", MAX_JSON_DEPTH);
    json_error_t fault;
    *value = json_parse(text, JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_APPROXIMATE, &fault);
    if (*value) return KEEL_OK;
    TRY(json_check_room(&fault, "the request", err));
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_JSON,
                "the body is not JSON, at line %d, column %d: %s", fault.line, fault.column,
                fault.text);
}

keel_status fields_open(fields *f, slice text, const json_t *defaults, keel_error *err) {
    *f = (fields){.defaults = defaults};
    TRY(fields_parse(text, &f->body, err));
    if (!json_is_object(f->body))
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_JSON, "the body is not a JSON object");
    return fields_take(f, f->body, defaults, err);
}

keel_status fields_take(fields *f, json_t *object, const json_t *defaults, keel_error *err) {
    *f = (fields){.body = object, .defaults = defaults};
    if (json_object_size(object) > MAX_FIELDS)
        return FAIL(err, KEEL_ERROR_LIMIT, "leave out those that keel does not read",
                    "there are %zu fields, and the limit is %d", json_object_size(object),
                    MAX_FIELDS);
    f->unread = json_duplicate(object);
    return f->unread ? KEEL_OK : FAIL_MEMORY(err, "the request");
}

void fields_close(fields *f) {
    json_decref(f->body);
    json_decref(f->unread);
}

keel_status fields_check(const fields *f, keel_error *err) {
    return f->fault.status == KEEL_OK ? KEEL_OK : (*err = f->fault).status;
}

void field_refuse(fields *f, const char *name, const char *what) {
    if (f->fault.status != KEEL_OK) return;
    error_set(&f->fault, KEEL_ERROR_ARGUMENT, "", "the field '%s' is %s", name,
              field_value(f, name) ? "not valid" : "missing");
    error_remedy(&f->fault, "give %s", what);
}

const json_t *field_value(fields *f, const char *name) {
    json_object_del(f->unread, name);
    const json_t *value = json_object_get(f->body, name);
    return value && !json_is_null(value) ? value : json_object_get(f->defaults, name);
}

const json_t *field_of_type(fields *f, const char *name, json_type type) {
    const json_t *value = field_value(f, name);
    if (!value || json_typeof(value) == type) return value;
    field_refuse(f, name,
                 type == JSON_OBJECT  ? "an object"
                 : type == JSON_ARRAY ? "an array"
                                      : "a string");
    return NULL;
}

slice field_text(fields *f, const char *name) {
    return slice_of_json(field_of_type(f, name, JSON_STRING));
}

bool field_flag(fields *f, const char *name, bool fallback) {
    const json_t *value = field_value(f, name);
    if (value && !json_is_boolean(value)) field_refuse(f, name, "true or false");
    return value ? json_is_true(value) : fallback;
}

double field_number(fields *f, const char *name, double min, double max, double fallback) {
    const json_t *value = field_value(f, name);
    if (!value) return fallback;
    double number = json_number_value(value);
    if (json_is_number(value) && number >= min && number <= max) return number;
    char what[80];
    snprintf(what, sizeof what, "a number from %.10g to %.10g", min, max);
    field_refuse(f, name, what);
    return fallback;
}

int64_t field_integer(fields *f, const char *name, int64_t min, int64_t max, int64_t fallback) {
    const json_t *value = field_value(f, name);
    if (!value) return fallback;
    /* Some languages write every number with a point. */
    double real = json_real_value(value);
    bool is_whole = json_is_number(value) && real == floor(real) && fabs(real) < 0x1p53;
    int64_t number = is_whole && json_is_real(value) ? (int64_t)real : json_integer_value(value);
    if (is_whole && number >= min && number <= max) return number;
    char what[80];
    snprintf(what, sizeof what, "a whole number from %lld to %lld", (long long)min, (long long)max);
    field_refuse(f, name, what);
    return fallback;
}
