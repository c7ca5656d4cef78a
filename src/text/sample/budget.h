/* Ends the reasoning once it has used its tokens, by forcing the mark that closes it. */
#pragma once

#include "text/sample/recent_text.h"
#include "text/sampler.h"

/* Start from {0}, which is no budget, and close it even after a failure. */
typedef struct {
    reasoning_budget options; /* without its message */
    const tokenizer *tok;
    token_list closings[2]; /* the first time, and if the model reasons again */
    bool is_open;
    size_t spent, closed, forced, visible;
    recent_text text;
} budget_state;

keel_status budget_open(budget_state *budget, const reasoning_budget *options, const tokenizer *tok,
                        keel_error *err);
void budget_close(budget_state *budget);

/* Back to the start of a reply. */
void budget_reset(budget_state *budget);

/* The token that must come next, or NO_TOKEN. */
token_id budget_next(const budget_state *budget);

/* Moves past a token of the reply. */
void budget_accept(budget_state *budget, token_id token);
