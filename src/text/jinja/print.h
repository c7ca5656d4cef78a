/* Values as text: Python's str and repr, JSON, and HTML's escapes. */
#pragma once

#include "text/jinja/value.h"

void jput_str(jrun *run, jvalue v);
void jput_repr(jrun *run, jvalue v);

/* A string stays as it is, markup or not. */
jvalue jstr(jrun *run, jvalue v);
jvalue jescape(jrun *run, jvalue v);

/* Markup's own methods escape their arguments and keep the mark, which keel does not copy. */
jvalue jplain(jrun *run, jvalue string);

typedef struct {
    jvalue indent; /* a string, or JABSENT for one line */
    jvalue comma, colon;
    bool ascii, sorted;
} jjson_style;

void jput_json(jrun *run, jvalue v, const jjson_style *style);
