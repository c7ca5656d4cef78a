/* Reads a request's JSON. A failure is sticky: read freely, then call fields_check. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strings.h"

enum { MAX_JSON_DEPTH = 128, MAX_FIELDS = 1024 };

typedef struct {
    json_t *body;
    json_t *unread;         /* the fields that nothing has asked for */
    const json_t *defaults; /* for those that the body lacks */
    keel_error fault;
} fields;

/* Any JSON value, within a request's limits. */
keel_status fields_parse(slice text, json_t **value, keel_error *err);

/* Close it even after a failure. What is read from it lasts as long as `body`. */
keel_status fields_open(fields *f, slice text, const json_t *defaults, keel_error *err);
/* The same for an object that is already parsed, which it takes over. */
keel_status fields_take(fields *f, json_t *object, const json_t *defaults, keel_error *err);
void fields_close(fields *f);

/* The first failure, if any. */
keel_status fields_check(const fields *f, keel_error *err);

/* Records that a field must be `what`. */
void field_refuse(fields *f, const char *name, const char *what);

/* For all of these, null is the same as an absent field. */

const json_t *field_value(fields *f, const char *name);

/* NULL if absent. `type` is JSON_OBJECT, JSON_ARRAY or JSON_STRING. */
const json_t *field_of_type(fields *f, const char *name, json_type type);

slice field_text(fields *f, const char *name); /* `data` is NULL if absent */
bool field_flag(fields *f, const char *name, bool fallback);
double field_number(fields *f, const char *name, double min, double max, double fallback);
int64_t field_integer(fields *f, const char *name, int64_t min, int64_t max, int64_t fallback);

static inline slice slice_of_json(const json_t *string) {
    return (slice){json_string_value(string), json_string_length(string)};
}

/* False for a value that is not a string. */
static inline bool json_string_is(const json_t *value, const char *text) {
    return json_is_string(value) && slice_is(slice_of_json(value), text);
}
