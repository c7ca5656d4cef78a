/* A draft that a model writes, one token in each round. */
#pragma once

#include "base/common.h"
#include "text/token.h"

typedef struct {
    size_t sequence;
    /* The sequence's tokens, the last of which has not been run; then room for the draft. */
    token_id *tokens;
    size_t count;
    size_t most, length; /* of the draft */
} guess;

static inline bool guess_wants_more(const guess *g) {
    return g->length < g->most;
}

/* Adds the likeliest of `vocab_size` tokens. If its probability is below `least`, or is no number,
 * the draft ends instead. */
void guess_extend(guess *g, const float *logits, size_t vocab_size, float least);
