/* An XML parameter is bare text: only its schema says whether 12 is a number or a string. */
#pragma once

#include "text/grammar/conjunction.h"

enum {
    VALUE_STRING = 1,
    VALUE_NUMBER = 2,
    VALUE_BOOLEAN = 4,
    VALUE_NULL = 8,
    VALUE_ARRAY = 16,
    VALUE_OBJECT = 32,
    VALUE_ANY = 63
};

/* The most schemas that are read to find one parameter's types: $ref can form a cycle. */
enum { VALUE_MAX_SCHEMAS = 256 };

unsigned value_type_of(const json_t *value);

/* The types that a tool's `parameters` may allow for one of them. NULL allows any, as does all that
 * lies past the limit. */
unsigned value_types_of_parameter(const json_t *parameters, slice name);

/* Refuses the reader's document if one of its properties is past the limit. */
keel_status value_types_check(schema_reader *reader);
