/* Writing responses. As jansson's values, a long array of small items takes many times the memory
 * of its text, so such an array is kept as text. */
#pragma once

#include "text/json_values.h"

/* NULL if out of memory. */
typedef json_t *item_maker(const void *user, size_t index);

/* An array of the items from `first` up to `end`, or NULL if out of memory. It may go into objects
 * and other arrays, but only response_append can write those. */
json_t *packed_array(item_maker *make, const void *user, size_t first, size_t end);

/* The same from the items' JSON, with commas between them. */
json_t *packed_text(slice items);

/* Likewise a value that is written as this JSON, so its numbers keep all their digits. */
json_t *verbatim_json(slice text);

/* It fails `out` if `value` is NULL. */
void response_append(strbuf *out, const json_t *value);
