/* Unicode's cases and classes, as Python's strings use them. */
#pragma once

#include "text/jinja/value.h"

typedef enum { J_LOWER, J_UPPER, J_CAPITALIZE, J_TITLE } jcase;

jvalue jtext_recase(jrun *run, jvalue string, jcase wanted);

typedef enum { J_IS_LOWER, J_IS_UPPER, J_IS_SPACE, J_IS_ALPHA, J_IS_DIGIT, J_IS_ALNUM } jclass;

bool jtext_in_class(jrun *run, jvalue string, jclass wanted);
bool jchar_is_printable(jchar c);
bool jchar_is_decimal(jchar c);
