/* Building JSON. A failure anywhere in building a value leaves NULL, so it is checked once. */
#pragma once

#include <jansson.h>

#include "base/strbuf.h"

/* A JSON string, with U+FFFD for each byte that is not UTF-8. */
json_t *json_text(slice text);

/* Each takes over `value`, and returns the container; or frees that and returns NULL. */
json_t *with_item(json_t *array, json_t *value);
json_t *with_field(json_t *object, const char *key, json_t *value);
json_t *with_fields(json_t *object, json_t *value); /* all those of another object */

/* These stand for json_copy and json_dumps, which leave parts out when memory is short. The second
 * takes the flags of json_dumps, and fails `text` if `value` is NULL. */
json_t *json_duplicate(const json_t *value);
void json_append(strbuf *text, const json_t *value, size_t flags);
