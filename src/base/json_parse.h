/* JSON text to jansson's values. jansson's own reader is not used, because when memory runs out it
 * drops bytes from a token, and then gives a wrong value, overruns its buffer or aborts. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strings.h"

/* A flag for what other programs write, and jansson cannot hold: an integer of more than 64 bits
 * becomes a real, and half of a surrogate pair U+FFFD. */
#define JSON_APPROXIMATE 0x100

/* As json_loadb, with its flags JSON_DECODE_ANY, JSON_DECODE_INT_AS_REAL, JSON_ALLOW_NUL and
 * JSON_REJECT_DUPLICATES, and its limit on depth; docs/reference/limits.md has the others. On
 * failure it gives NULL, and fills in the line, column and text of `fault`. */
json_t *json_parse(slice text, size_t flags, json_error_t *fault);

typedef struct {
    size_t bytes, containers, keys, commas;
} json_counts;

/* Several texts may share one. */
typedef struct {
    json_counts most, used;
} json_budget;

/* json_parse's own, and the larger one for the file of a model at `path`. */
json_budget json_usual_budget(void);
json_budget json_model_budget(const char *path);

json_t *json_parse_within(slice text, size_t flags, json_budget *budget, json_error_t *fault);

/* After a failure: an error if it was for lack of memory or for a limit, and not for bad JSON. */
keel_status json_check_room(const json_error_t *fault, const char *name, keel_error *err);

/* Whether a failure of json_parse was for lack of memory, and so says nothing of the text. */
static inline bool json_lacked_memory(const json_error_t *fault) {
    return json_error_code(fault) == json_error_out_of_memory;
}
