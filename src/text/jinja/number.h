/* Numbers to text and back, in Python's notation, whatever the locale. */
#pragma once

#include "text/jinja/value.h"

/* The end of the digits that start at `from`. Single underscores may stand between them. */
size_t jnumber_skip_digits(jvalue text, size_t from, int base);

/* JABSENT unless all of `text` is a number. */
jvalue jnumber_parse_int(jrun *run, jvalue text, int base);
jvalue jnumber_parse_float(jrun *run, jvalue text);

/* Drops the fraction. */
jvalue jnumber_to_int(jrun *run, jvalue number);

void jnumber_put(jrun *run, jvalue number);

_Noreturn void jnumber_too_large(jrun *run);
