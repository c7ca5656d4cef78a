/* GBNF for the numbers between two bounds, written with no exponent. */
#pragma once

#include "base/strbuf.h"

/* A side that has no bound is infinite. */
typedef struct {
    long double value;
    bool exclusive;
} number_bound;

/* Appends one group. A number is in range once it is rounded to a double. */
void number_range_to_gbnf(number_bound low, number_bound high, bool integers, strbuf *gbnf);
