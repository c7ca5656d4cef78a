/* Runs patterns by Brzozowski's derivatives. A term stands for the texts that may still follow, and
 * is stored once, so the terms that can be reached are the states of an automaton. Unlike a
 * grammar, terms can be intersected and negated, which lookaheads and second patterns need. */
#pragma once

#include "text/grammar/pattern_tree.h"

typedef uint32_t term_id;

enum { NO_TEXT, ALL_TEXTS };

/* Start from its first four fields. After a failure, the results mean nothing. */
typedef struct {
    const pattern_tree *tree;
    size_t work_limit;
    uint32_t longest;    /* the caller keeps texts to this, so a larger count is no limit */
    size_t symbol_count; /* if not 0, steps are remembered by their symbols */
    size_t work;
    bool out_of_memory;
    struct pattern_term *terms;
    term_id *table, *stack, *steps;
    size_t count, capacity, table_size, stack_count, stack_capacity, step_count, step_capacity;
    size_t depth;
} derivatives;

static inline bool derivatives_failed(const derivatives *d) {
    return d->out_of_memory || d->work > d->work_limit;
}

/* The texts that all of the patterns match. */
term_id derivatives_open(derivatives *d, const parsed_pattern *patterns, size_t count);
void derivatives_close(derivatives *d);

#define END_OF_TEXT UINT32_MAX

typedef struct {
    uint32_t code;   /* a character; or END_OF_TEXT, after which the term is ALL_TEXTS or NO_TEXT */
    uint32_t symbol; /* the same for all the codes that the patterns do not tell apart */
    bool is_first;
} pattern_input;

/* What may follow the input. */
term_id derivative(derivatives *d, term_id texts, pattern_input input);
