/* JSON text to jansson's values. jansson's own reader is not used, because when memory runs out it
 * drops bytes from a token, and then gives a wrong value, overruns its buffer or aborts. */
#pragma once

#include <jansson.h>

#include "base/strings.h"

/* As json_loadb, with its flags JSON_DECODE_ANY, JSON_DECODE_INT_AS_REAL, JSON_ALLOW_NUL and
 * JSON_REJECT_DUPLICATES, and its limit on depth; docs/limits.md has two more. On failure it gives
 * NULL, and fills in the line, column and text of `fault`. */
json_t *json_parse(slice text, size_t flags, json_error_t *fault);

/* Whether a failure of json_parse was for lack of memory, and so says nothing of the text. */
static inline bool json_lacked_memory(const json_error_t *fault) {
    return json_error_code(fault) == json_error_out_of_memory;
}
