/* What OpenAI's chat and text completions share. Each value is NULL if out of memory. */
#pragma once

#include "server/report.h"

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

/* The same, with a prompt's progress. */
void openai_append_progress(const generation *g, const char *object, json_t *item, json_t *progress,
                            strbuf *out);

void openai_close_stream(const generation *g, const char *object, strbuf *out);
