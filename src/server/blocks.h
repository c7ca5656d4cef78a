/* An answer as a row of blocks: reasoning, text and calls, each of which ends before the next
 * begins. Several dialects answer in that shape. */
#pragma once

#include "generate/completion.h"

typedef struct {
    event_kind kind; /* EVENT_REASONING, EVENT_TEXT or EVENT_CALL */
    size_t index;
    strbuf text; /* of a call, its arguments */
    strbuf id, name;
    bool is_cut_short; /* by a limit on the answer */
} block;

/* Each may be NULL. */
typedef struct {
    void (*open)(void *user, const block *b);
    void (*grow)(void *user, const block *b, slice more);
    void (*close)(void *user, const block *b);
} block_handlers;

/* Start from {0}. */
typedef struct {
    block *items;
    size_t count, capacity;
    size_t settled_tokens, reasoning_tokens;
    bool is_open; /* the last */
    bool failed;  /* for lack of memory */
} block_list;

/* Takes the answer's new events. */
void blocks_advance(block_list *list, completion *c, const block_handlers *handlers, void *user);
void blocks_free(block_list *list);

/* A call's arguments as an object, or JSON's null if they are not whole. NULL if out of memory. */
json_t *block_arguments(const block *b);

/* The same, but whole ones are as the model wrote them, and only response_append can write them. */
json_t *block_arguments_for_response(const block *b);
