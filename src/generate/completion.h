/* One answer as it grows: the batcher's tokens go in, and events come out. It runs no step itself,
 * so the batcher may be on another thread, and may give several tokens at once. */
#pragma once

#include "generate/logprobs.h"
#include "generate/plan.h"
#include "runtime/batcher.h"

typedef enum {
    END_NOT_YET,
    END_TOKEN,
    END_STOP_STRING,
    END_MAX_TOKENS, /* or one of the request's limits on lines */
    END_CONTEXT_FULL,
} completion_end;

typedef struct {
    token_id id;
    size_t text_start;
} placed_token;

/* Start from {0}, and close it even after a failure. Front ends may read the first group. */
typedef struct {
    size_t index; /* among the request's answers */
    const completion_request *request;
    const token_list *prompt;
    const tokenizer *vocab;
    strbuf text; /* as the model wrote it, up to any stop string */
    placed_token *tokens;
    size_t count;
    completion_end end;
    slice stop; /* that ended it */
    size_t cached_tokens;
    draft_counts drafts;
    double start_time, first_time, last_time;

    const completion_plan *plan;
    sampler *chooser;
    grammar_matcher *matcher;
    reply_parser *parser;
    token_logprob *logprobs; /* the request's logprob_count for each token */
    size_t capacity, logprob_capacity;
    /* So much can be no part of a stop string, and ends in no unfinished character. */
    size_t settled_text, settled_tokens;
    size_t sent_text, sent_tokens;
    bool sent_finish;
    size_t indent_left; /* that the line still needs */
} completion;

/* Sets up answer `index` of the plan's prompts times choices, and gives the `work` for the batcher.
 * That borrows from the answer: cancel it once the answer has ended, and before closing it. */
keel_status completion_open(completion *c, const completion_plan *plan, size_t index,
                            const engine *e, generation_request *work, keel_error *err);
void completion_close(completion *c);

/* A token_event that outlasts its step. */
typedef struct {
    size_t request; /* for the caller to fill */
    token_id token;
    finish_reason finish;
    size_t cached_tokens;
    draft_counts drafts;
    double start_time, time;
} pick;

pick pick_of(const token_event *event);

/* Adds a token, unless the answer has ended. `logprobs` is as logprobs_compute gives them, or NULL
 * if the request wants none. After a failure the answer can only be closed. */
keel_status completion_add(completion *c, pick picked, const token_logprob *logprobs,
                           keel_error *err);

typedef struct {
    size_t first, end;
} token_span;

typedef enum {
    EVENT_TOKENS,    /* whose text is settled: see `tokens` and completion_logprobs */
    EVENT_REASONING, /* more of it */
    EVENT_TEXT,
    EVENT_CALL,   /* `text` is more of its arguments, or nothing */
    EVENT_FINISH, /* the last: see `end` and completion_called */
} event_kind;

typedef struct {
    event_kind kind;
    token_span tokens;
    slice text;            /* never ends inside a character */
    size_t call;           /* its index */
    const char *id, *name; /* in a call's first event, and otherwise NULL */
} completion_event;

/* Takes what is new, in the order of event_kind, until it gives false. An event lasts until the
 * next token is added. A caller that waits for the end gets one event for each kind and call. */
bool completion_next(completion *c, completion_event *event);

/* Whether a verbatim answer has text that is yet to be taken. */
static inline bool completion_has_text(const completion *c) {
    return c->settled_text > c->sent_text;
}

/* Those of token `index`: its own, then the likeliest tokens'. */
static inline const token_logprob *completion_logprobs(const completion *c, size_t index) {
    return c->logprobs + index * c->request->logprob_count;
}

/* These are for after the end. */

static inline bool completion_hit_limit(const completion *c) {
    return c->end == END_MAX_TOKENS || c->end == END_CONTEXT_FULL;
}

/* Whether no limit ended it, and it has calls, all of them whole. */
bool completion_called(const completion *c);

/* Whether it lacks a part that its form demands. */
bool completion_breaks_form(const completion *c);
