/* The parts of a response that the dialects share. Each value is NULL if out of memory. */
#pragma once

#include "server/generation.h"

/* The events of a verbatim answer, taken together. */
typedef struct {
    slice text;
    token_span tokens;
} completion_news;

completion_news take_news(completion *c);

json_t *timings_json(const completion *c);
json_t *progress_json(const completion *c, prompt_progress p);

/* A packed array, with an item for each token from `first` up to `end`. */
json_t *logprobs_json(const completion *c, size_t first, size_t end);
