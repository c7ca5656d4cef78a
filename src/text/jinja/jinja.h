/* Jinja, as Python's jinja2 runs it with the settings that transformers gives chat templates.
 * docs/reference/chat-templates.md says what is supported. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strbuf.h"
#include "text/tokenizer.h"

enum {
    JINJA_MAX_DEPTH = 512,      /* of blocks, expressions, macro calls and data, all together */
    JINJA_MAX_RANGE = 100000,   /* as in jinja2's sandbox */
    JINJA_MAX_PASSES = 4000000, /* through all loops */
    JINJA_MAX_CHARS = 1 << 23,  /* in the output, or any string */
    JINJA_MAX_MEMORY = 1 << 28,
};

#ifndef JINJA_MAX_STEPS
#define JINJA_MAX_STEPS 200000000
#endif

/* Immutable: any number of threads may render one. */
typedef struct jinja_template jinja_template;

keel_status jinja_compile(slice source, jinja_template **compiled, keel_error *err);
void jinja_free(jinja_template *compiled);

/* Start from {0}. */
typedef struct {
    strbuf text;
    byte_range *typed; /* the bytes that came from the variables, in order */
    size_t typed_count, typed_capacity;
} jinja_output;

/* `variables` is an object. `trusted` is a short array, or NULL: a string among the variables that
 * is the very same node as one in it counts as the template's own text. */
keel_status jinja_render(const jinja_template *compiled, const json_t *variables,
                         const json_t *trusted, jinja_output *output, keel_error *err);
void jinja_output_free(jinja_output *output);
