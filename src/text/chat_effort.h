/* reasoning_effort: clients name more levels than any one template knows. */
#pragma once

#include "base/strings.h"

enum { EFFORT_COUNT = 6 };

/* In rising order. */
extern const char *const effort_names[EFFORT_COUNT];

/* The nearest level among `known`, which has a bit for each; the higher one of two. NULL if
 * `wanted` needs no change, or is no level. */
const char *effort_nearest(slice wanted, unsigned known);
