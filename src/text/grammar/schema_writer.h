/* What the schema_*.c files share. In GBNF, "[]" matches nothing. */
#pragma once

#include "base/name_map.h"
#include "text/grammar/schema.h"

typedef enum {
    AS_LITERAL,
    AS_MEMBERS,       /* the outermost object, in the notation's own syntax */
    AS_TAG_VALUE,     /* with any line break after it */
    AS_SINGLE_QUOTED, /* a Python dictionary with such keys */
} rule_form;

typedef enum { STRING_JSON, STRING_BARE, STRING_SINGLE_QUOTED } string_form;

typedef struct {
    schema_reader *reader;
    schema_output *out;
    strbuf *gbnf;
    const char *name;
    const argument_notation *notation;
    struct schema_rule **rules;
    size_t count, capacity;
    name_map numbers; /* by key */
    int current;      /* the rule being written */
} schema_writer;

/* An @ stands for the start of a helper rule's name. */
void writer_put(schema_writer *w, const char *text);
PRINTF_LIKE(2, 3) void writer_printf(schema_writer *w, const char *format, ...);

/* Fails if the output is too large, or memory ran out. */
keel_status writer_check(schema_writer *w);

/* Writes the name of the conjunction's rule. */
keel_status write_call(schema_writer *w, const conjunction *c, rule_form form);

/* Writes the rule N-object, where N is the current rule. In schema_object.c. */
keel_status write_object_rule(schema_writer *w, const conjunction *c, rule_form form);

/* The rest are in schema_string.c. */

/* Whether the conjunction says more of a string than that it is one. */
bool limits_strings(const conjunction *c);

/* Writes an item for the inside of a string. */
keel_status write_characters(schema_writer *w, const conjunction *c, string_form form);

/* The same for a key in which `pattern`, from the schema's patternProperties, is found. */
keel_status write_key_pattern(schema_writer *w, const json_t *schema, const char *pattern);

/* Clears `fits` unless each of the conjunction's patterns is found in `text`. */
keel_status check_patterns(schema_reader *r, const conjunction *c, slice text, bool *fits);
