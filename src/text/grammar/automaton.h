/* Runs a grammar as a deterministic automaton over bytes, whose states are made as they are met. A
 * state is the set of items that wait for a byte or a token. From any state but the dead one, some
 * text completes the grammar. */
#pragma once

#include "text/grammar/item_sets.h"
#include "text/grammar/network.h"

enum { DEAD = EMPTY_SET, NOT_YET_KNOWN = MAX_SETS };

/* Items visited for one token. */
#ifndef AUTOMATON_MAX_WORK
#define AUTOMATON_MAX_WORK (1 << 22)
#endif

typedef struct {
    uint8_t text[GRAMMAR_MAX_TRIGGER_SIZE];
    size_t size;
    set_id after;
} automaton_trigger;

/* Start from {0}. Once `status` is set, every state that is not yet known is DEAD. */
typedef struct {
    const grammar *g;
    keel_status status; /* KEEL_ERROR_MEMORY or KEEL_ERROR_LIMIT */
    size_t work;
    item_sets sets;
    set_id (*moves)[256]; /* for each set */
    size_t move_capacity;
    size_t pinned, sets_after_collection, items_after_collection;
    automaton_trigger triggers[GRAMMAR_MAX_TRIGGERS];
    size_t trigger_count;

    /* For the state being made. */
    item_list visited, result, frame;
    uint32_t *places; /* a hash table of indexes into `visited`, plus one */
    size_t place_count;
    item_list calls; /* a heap of those that wait for a frame */
} automaton;

/* Returns the state at the start of the root rule. */
set_id automaton_open(automaton *a, const grammar *g);
void automaton_close(automaton *a);

/* The state that takes any text, until one of `triggers` ends. */
set_id automaton_await_triggers(automaton *a);

set_id automaton_learn_move(automaton *a, set_id state, uint8_t byte);

static inline set_id automaton_move(automaton *a, set_id state, uint8_t byte) {
    set_id next = a->moves[state][byte];
    return next != NOT_YET_KNOWN ? next : automaton_learn_move(a, state, byte);
}

set_id automaton_read(automaton *a, set_id state, slice text);

/* The state after a token that is read both as `text`, if that is not empty, and as itself. */
set_id automaton_read_token(automaton *a, set_id state, token_id token, slice text, bool is_end);

bool automaton_is_waiting(const automaton *a, set_id state);
bool automaton_is_complete(const automaton *a, set_id state);

/* Whether so many states have been made that it is time to collect them. */
bool automaton_is_crowded(const automaton *a);

/* Forgets all moves, and all states but the pinned and `live`, whose number changes. */
void automaton_collect(automaton *a, set_id *live);
