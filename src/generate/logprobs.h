/* The model's own probabilities, before any step of the sampler. */
#pragma once

#include "text/shortlist.h"

typedef struct {
    token_id token;
    float logprob;
} token_logprob;

/* Working memory, for one thread at a time. */
typedef struct {
    size_t vocab_size;
    shortlist list;
    uint32_t *none_skipped;
} logprob_table;

/* False if out of memory. Free it either way. */
bool logprobs_init(logprob_table *table, size_t vocab_size);
void logprobs_free(logprob_table *table);

/* Gives the logprobs of `picked`, and then of the `top_count` likeliest tokens, best first. The
 * logits are finite, and at least that many. */
void logprobs_compute(logprob_table *table, const float *logits, token_id picked, size_t top_count,
                      token_logprob *logprobs);
