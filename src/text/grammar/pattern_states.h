/* Writes several patterns and a bound on length as one automaton, with a rule for each state. */
#pragma once

#include "text/grammar/pattern_tree.h"
#include "text/grammar/spelling.h"

enum { MAX_PATTERN_WORK = 1 << 21 };

typedef struct {
    const pattern_tree *tree;
    const parsed_pattern *patterns;
    size_t count;
    uint32_t most; /* characters, or UNBOUNDED */
    set_speller *spell;
} pattern_product;

/* Appends the rule `name`, and others that start with it. It adds its steps to `work`, and past
 * MAX_PATTERN_WORK gives KEEL_ERROR_LIMIT. It writes no message. */
keel_status pattern_states_append(pattern_product product, const char *name, strbuf *gbnf,
                                  size_t *work);
