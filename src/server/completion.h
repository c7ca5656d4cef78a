/* One answer as it grows: its text, where a stop string ends it, and what may be sent so far. */
#pragma once

#include "server/settings.h"
#include "server/worker.h"

typedef enum {
    END_NOT_YET,
    END_TOKEN,
    END_STOP_STRING,
    END_MAX_TOKENS,
    END_CONTEXT_FULL,
} completion_end;

typedef struct {
    token_id id;
    size_t text_start;
} placed_token;

/* Start from {0}, then set the first three. */
typedef struct {
    const generation_settings *settings;
    const token_list *prompt;
    const tokenizer *vocab;

    strbuf text;
    placed_token *tokens;
    token_logprob *logprobs; /* the settings' logprob_count for each token */
    size_t count, capacity, logprob_capacity;
    completion_end end;
    slice stop; /* that ended it */

    /* So much can be no part of a stop string, and ends in no unfinished character. */
    size_t settled_text, settled_tokens;
    size_t sent_text, sent_tokens;

    size_t cached_tokens;
    double start_time, first_time, last_time;
} completion;

/* Adds a token with its text. False if out of memory. */
bool completion_add(completion *c, const pick *picked, const token_logprob *logprobs, slice piece);

/* Those of token `index`: its own, then the likeliest tokens'. */
static inline const token_logprob *completion_logprobs(const completion *c, size_t index) {
    return c->logprobs + index * c->settings->logprob_count;
}

/* What is settled, and was not taken before. It lasts until the next token is added. */
typedef struct {
    slice text;
    size_t first_token, end_token;
} completion_news;

completion_news completion_take(completion *c);

void completion_free(completion *c);
