/* Finds the best of many logits without sorting them. Of equal logits, the lower id is better. */
#pragma once

#include "text/token.h"

typedef struct {
    float logit;
    token_id token;
    float weight;
} choice;

typedef struct {
    choice *items; /* with room for the whole vocabulary; in no order */
    size_t count;
    token_mask allowed; /* no other token is listed */
} shortlist;

/* Fills the list with logits of at least `floor`, each of weight 1: the best `wanted` are among
 * them. It passes over a token whose item in `skipped`, which may be NULL, is not zero. Returns the
 * first token whose logit is NaN or infinite, or NO_TOKEN. */
token_id shortlist_gather(shortlist *list, const float *logits, const uint32_t *skipped,
                          size_t size, size_t wanted, float floor);

/* Keeps the fewest best items whose weights add up to `weight`, and at least one. */
void shortlist_keep(shortlist *list, double weight);

/* The sum of exp(logit - best) over the tokens that are allowed and not skipped, none of which is
 * above `best`. */
double sum_of_weights(const float *logits, token_mask allowed, const uint32_t *skipped, size_t size,
                      float best);
