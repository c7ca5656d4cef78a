/* JSON Schema to GBNF, for grammar_compile_generated. A grammar may be made of several schemas. */
#pragma once

#include "text/grammar/conjunction.h"
#include "text/grammar/notation.h"

#define NO_VALUE_SATISFIES "no value satisfies the schema"
#define REMEDY_CONTRADICTION "look for limits that contradict each other, or endless nesting"

/* Start from {0}. Append any rules to `gbnf`. */
typedef struct {
    strbuf gbnf;
    strbuf strings;         /* rules for patterns, which all the schemas share */
    json_t *string_numbers; /* of those rules, by what they match */
} schema_output;

/* Appends `strings` to `gbnf`, once the schemas are all written. */
void schema_output_finish(schema_output *out);
void schema_output_free(schema_output *out);

/* Appends the rule `name`, for a value that `schema` allows, or for NULL any object. It is JSON
 * with no white space around it, or else an object in the `notation`. The other rules' names start
 * with `name` and "--", or with "string-". After a failure `gbnf` is as it was. */
keel_status schema_append_rules(schema_reader *reader, schema_output *out, const char *name,
                                const json_t *schema, const argument_notation *notation);
