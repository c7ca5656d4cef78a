/* Speculation for the batcher: guesses at each request's next tokens, from n-grams or a model.
 *
 * It drafts as many tokens as give the most right ones in a second, by what steps have cost and how
 * often guesses were right. Where a longer step costs more than it gains, that is none. */
#pragma once

#include "runtime/engine.h"
#include "runtime/ngram.h"
#include "runtime/step_costs.h"

/* One request's. Start from {0}. */
typedef struct {
    ngram_index ngrams;
    size_t drafted, accepted; /* tokens, so far */
    bool is_from_model;       /* its latest draft */
} draft_record;

typedef struct {
    engine *e;
    const draft_options *options;
    bool has_model;
    step_costs costs;
    /* Of the model's guesses: how many were right, and how long a round of them takes. */
    double hits, tries, round_seconds;
    guess guesses[MAX_SEQUENCES];
    float chances[MAX_SEQUENCES][MAX_DRAFT];
} drafter;

void drafter_init(drafter *d, engine *e);

/* For a request of up to `capacity` tokens. False if out of memory. Close it either way. */
bool drafter_open(const drafter *d, draft_record *record, size_t prompt_count, size_t capacity);
void drafter_close(draft_record *record);

/* For a step in which these requests all generate. It writes their drafts, with `room` tokens at
 * most in all. A model that fails to draft is reported, and not asked again. */
void drafter_propose(drafter *d, guess *guesses, draft_record *const *records, size_t count,
                     size_t room);

/* What came of that step. */
void drafter_note_step(drafter *d, size_t tokens, double seconds);
void drafter_note_draft(drafter *d, draft_record *record, size_t drafted, size_t accepted);
