/* Runs a grammar as a deterministic automaton over bytes, whose states are made as they are met. A
 * state is the set of items that wait for a byte or a token. From any state but the dead one, some
 * text completes the grammar. */
#pragma once

#include "text/grammar/item_sets.h"
#include "text/grammar/network.h"

enum { DEAD = EMPTY_SET, NOT_YET_KNOWN = MAX_SETS };

/* In steps, each about the visit of one item: for one token, and for each token of a long reply.
 * The second is small, since other requests wait while a mask is made. */
#ifndef AUTOMATON_MAX_WORK
#define AUTOMATON_MAX_WORK (1 << 22)
#endif
enum { AUTOMATON_STEADY_WORK = 1 << 16 };

/* How far down their frames two readings are merged. Below that they stay apart. */
enum { MAX_MERGE_DEPTH = 8 };

typedef struct {
    uint32_t rank; /* of the rule that it calls */
    item after;    /* what follows the call */
    uint32_t rule;
} waiting_call;

/* Start from {0}. Once `status` is set, every state that is not yet known is DEAD. */
typedef struct {
    const grammar *g;
    keel_status status; /* KEEL_ERROR_MEMORY or KEEL_ERROR_LIMIT */
    size_t work;
    item_sets sets;
    set_id (*moves)[256]; /* for each set */
    uint8_t *traits;      /* likewise */
    size_t move_capacity, trait_capacity;
    size_t pinned, sets_after_collection, items_after_collection;

    /* For the state being made. */
    item_list visited, result, frame, cuts, merged[MAX_MERGE_DEPTH], blurred[MAX_MERGE_DEPTH];
    size_t joins_left, blurs_left;
    uint32_t *places; /* a hash table of indexes into `visited`, plus one */
    size_t place_count;
    waiting_call *calls; /* a heap of those that wait for a frame */
    size_t call_count, call_capacity;
} automaton;

/* Records the first failure. Returns whether there has been none. */
static inline bool automaton_require(automaton *a, bool condition, keel_status otherwise) {
    if (!condition && a->status == KEEL_OK) a->status = otherwise;
    return a->status == KEEL_OK;
}

static inline bool automaton_spend(automaton *a, size_t work) {
    return automaton_require(a, (a->work += work) <= AUTOMATON_MAX_WORK, KEEL_ERROR_LIMIT);
}

static inline bool automaton_append(automaton *a, item_list *list, item added) {
    return automaton_require(a, item_list_add(list, added), KEEL_ERROR_MEMORY);
}

/* Returns the state at the start of the root rule. */
set_id automaton_open(automaton *a, const grammar *g);
void automaton_close(automaton *a);

set_id automaton_learn_move(automaton *a, set_id state, uint8_t byte);

static inline set_id automaton_move(automaton *a, set_id state, uint8_t byte) {
    set_id next = a->moves[state][byte];
    return next != NOT_YET_KNOWN ? next : automaton_learn_move(a, state, byte);
}

set_id automaton_read(automaton *a, set_id state, slice text);

/* The state after a token that is read both as `text`, if that is not empty, and as itself. */
set_id automaton_read_token(automaton *a, set_id state, token_id token, slice text, bool is_end);

bool automaton_is_complete(const automaton *a, set_id state);

/* Whether so many states have been made that it is time to collect them. */
bool automaton_is_crowded(const automaton *a);

/* Forgets all moves, and all states but the pinned and `live`, whose number changes. */
void automaton_collect(automaton *a, set_id *live);
