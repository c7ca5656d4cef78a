/* Reading JSON's strings. */
#pragma once

#include <jansson.h>

#include "base/strings.h"

/* Empty unless the value is a string. */
static inline slice text_of(const json_t *value) {
    if (!json_is_string(value)) return slice_of("");
    return (slice){json_string_value(value), json_string_length(value)};
}
