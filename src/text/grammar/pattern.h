/* Regular expressions, as JSON Schema's `pattern` has them, to GBNF. */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"

/* Appends a group that matches the inside of a JSON string in which `pattern` is found, and which
 * has from `least` to `most` characters. */
keel_status pattern_to_gbnf(slice pattern, uint32_t least, uint32_t most, strbuf *gbnf,
                            keel_error *err);

/* The pattern of a string `format`: "" for one that rules out nothing, NULL for one not known. */
const char *format_pattern(const char *format);
