/* What enum and const allow, and whether the branches of a oneOf can overlap. */
#pragma once

#include "text/grammar/conjunction.h"

/* The values in the conjunction's first enum or const, then NULL. */
const json_t *listed_value(const conjunction *c, size_t index);
bool lists_values(const conjunction *c);

/* Whether a listed value satisfies the rest of a conjunction that has no choice left. */
keel_status listed_value_fits(schema_reader *r, const conjunction *c, const json_t *value,
                              bool *fits);

/* Refuses a oneOf unless it is plain that no value satisfies two of its branches. A lenient
 * reader takes it as an anyOf. */
keel_status check_exclusive(schema_reader *r, const conjunction *c, choice_point choice);
