/* Arithmetic, comparison, and the ways to reach into a value. */
#pragma once

#include "text/jinja/value.h"

/* The parser counts on this order. */
typedef enum {
    J_ADD,
    J_SUBTRACT,
    J_MULTIPLY,
    J_DIVIDE,
    J_FLOOR_DIVIDE,
    J_MODULO,
    J_POWER,
    J_JOIN,
    J_EQ,
    J_NE,
    J_LT,
    J_LE,
    J_GT,
    J_GE,
    J_IN,
    J_NOT_IN,
} joperator;

jvalue joperate(jrun *run, joperator op, jvalue left, jvalue right);

/* owner.name prefers a method to an item, and owner[key] an item to a method. */
jvalue jget_attribute(jrun *run, jvalue owner, jvalue name);
jvalue jget_item(jrun *run, jvalue owner, jvalue key);
jvalue jget_slice(jrun *run, jvalue whole, jvalue start, jvalue stop, jvalue step);
