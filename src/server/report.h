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

/* A packed array, with an item for each token from `first` up to `end`. */
json_t *logprobs_json(const completion *c, size_t first, size_t end);

/* OpenAI's forms */

/* Where the tokens that have logprobs end: OpenAI does not list the one that ends the answer. */
size_t openai_listed_end(const completion *c, token_span tokens);

/* A choice with its index, finish_reason and logprobs. The reason is null unless `is_last`. */
json_t *openai_choice(const generation *g, const completion *c, token_span tokens, bool is_last);

/* The whole response, with a choice for each answer. */
json_t *openai_whole(generation *g, const char *object,
                     json_t *(*choice_for)(generation *g, completion *c));

/* Appends an event for one choice, which it takes over. */
void openai_append_chunk(const generation *g, const char *object, const completion *c, json_t *item,
                         strbuf *out);

void openai_close_stream(const generation *g, const char *object, strbuf *out);
