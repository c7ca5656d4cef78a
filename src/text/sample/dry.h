/* DRY, "don't repeat yourself": penalizes a token that would lengthen a repeat of earlier text, the
 * more the longer that repeat is. No repeat reaches back past a sequence breaker. */
#pragma once

#include "text/sample/recent_text.h"
#include "text/sampler.h"

/* Start from {0}, and close it even after a failure. */
typedef struct {
    const dry_options *options;
    const tokenizer *tok;
    token_id *tokens; /* a ring of `window` */
    uint32_t *lengths;
    size_t window, count, since_breaker;
    recent_text text;
} dry_history;

/* It borrows the options. With no `tok` there are no breakers. False if out of memory. */
bool dry_open(dry_history *dry, const dry_options *options, const tokenizer *tok);
void dry_close(dry_history *dry);

void dry_accept(dry_history *dry, token_id token);
void dry_forget(dry_history *dry);

typedef void penalty_handler(void *user, token_id token, float penalty);

/* Reports each repeat that a token would lengthen. A token's longest one counts. */
void dry_find_penalties(dry_history *dry, penalty_handler *handler, void *user);
