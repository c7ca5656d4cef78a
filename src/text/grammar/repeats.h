/* Keeps keys, items and tags from coming twice, where they are not known in advance and so no
 * grammar can. It reads the JSON beside the automaton, whose traits say where to look, and knows
 * each value by a hash that does not depend on its spelling. */
#pragma once

#include "text/grammar/piece_index.h"

/* An array or an object that is still open. */
typedef struct {
    uint64_t id;
    uint64_t hash, key; /* of its values so far, and of the key of the one being read */
    uint32_t parent;    /* in the filter's `scopes`, plus one; or 0 */
    bool is_open, is_object, distinct, wants_key;
    bool in_item; /* it is, or is inside, a distinct array */
} json_scope;

/* A place in the text. Reading on from a copy leaves the original good, so a token can be tried. */
typedef struct {
    set_id state;
    json_scope scope;
    uint32_t scope_count, hash_count; /* that it uses of the filter's */
    uint32_t item_count;              /* that have ended in outermost distinct arrays */
    uint64_t serial, tags;            /* the last id given out, and that of the list of tags */
    enum { IN_NOTHING, IN_STRING, IN_TAG } inside;
    uint64_t text;         /* the hash of the string or tag so far */
    bool is_known;         /* an earlier one started in the same way */
    uint8_t escape_size;   /* bytes read of an escape */
    uint32_t code, before; /* of a \u escape, and of the high surrogate before it */
    uint8_t word_size;
    char word[71]; /* a number, true, false or null */
} text_cursor;

/* Start from {0}. A failure goes to the automaton's status. */
typedef struct {
    text_cursor cursor, start;
    json_scope *scopes;
    uint64_t *hashes; /* of values in their scopes, and of each start of a string */
    uint32_t *table;  /* indexes of the first `indexed` hashes, plus one */
    text_cursor *path;
    size_t scope_capacity, hash_capacity, table_size, indexed, path_capacity;
    size_t steps_left; /* of looking ahead, for one mask */
} repeat_filter;

static inline bool repeats_matter(const automaton *a) {
    return a->g->traits & (TRAIT_DISTINCT | TRAIT_TAGS);
}

/* Moves past `text`, which follows `state`. False if it repeats something. */
bool repeats_accept(repeat_filter *f, automaton *a, set_id state, slice text);

/* Takes out of `mask` the tokens that repeat something, or after which only a repeat can come. */
void repeats_remove(repeat_filter *f, automaton *a, set_id state, const piece_index *pieces,
                    uint32_t *mask);

/* The first makes the present place the one that the second goes back to. */
void repeats_set_start(repeat_filter *f);
void repeats_restart(repeat_filter *f);

void repeats_free(repeat_filter *f);
