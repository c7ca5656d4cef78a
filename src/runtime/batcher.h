/* Generation, for any number of requests at once: submit, then step until each has finished.
 *
 * Requests start in order of arrival. In each step those that are generating go first, and prompts
 * fill the rest of the batch: the oldest has at least half, and shorter ones may pass it with the
 * other half. A start of the prompt that is in the cache is reused, so a chat submits the whole
 * conversation on each turn, and a request waits for a start that another is computing. When KV
 * pages run short the latest requests wait, and are recomputed later.
 *
 * If the engine has drafts, a step without prompts also runs guesses at each request's next tokens.
 * The batcher samples as usual, and goes on to the next token for as long as the draft is right, so
 * drafts change only the number of steps.
 *
 * In a pipeline, a step for each stage is in flight: a prompt's next batches, and other requests.
 * One thread at a time. */
#pragma once

#include "runtime/engine.h"
#include "text/grammar.h"
#include "text/sampler.h"
#include "text/tokenizer.h"

/* It borrows the engine, and uses all its sequences. */
typedef struct batcher batcher;

keel_status batcher_create(engine *e, batcher **created, keel_error *err);
void batcher_free(batcher *b); /* cancels what is left; NULL does nothing */

typedef uint64_t request_id; /* never zero, and never used twice */

typedef struct {
    const token_id *prompt; /* copied */
    size_t prompt_count;
    span_list spans; /* of the prompt; borrowed until the request ends */
    /* Borrowed until the request ends. The batcher makes it forget, then accept the prompt and each
     * new token. */
    sampler *chooser;
    size_t max_tokens;          /* at least 1; SIZE_MAX for no limit */
    const token_id *end_tokens; /* borrowed likewise */
    size_t end_token_count;
    /* NULL, or borrowed likewise. The batcher resets it, then makes it accept each new token. */
    grammar_matcher *matcher;
    const tokenizer *vocab; /* NULL, or borrowed likewise: it tells where messages end */
    bool no_reuse;          /* compute the whole prompt, even if it is in the cache */
    uint32_t cache_scope;   /* it shares cached work only with requests of the same scope */
} generation_request;

/* Refuses what engine_check_prompt does. */
keel_status batcher_submit(batcher *b, const generation_request *request, request_id *id,
                           keel_error *err);

/* Ends a request at once, with no event. Ignores one that has ended. */
void batcher_cancel(batcher *b, request_id id);

/* Requests that have not ended. */
size_t batcher_pending(const batcher *b);

/* Those of them that hold a sequence, and whether one does. */
size_t batcher_running(const batcher *b);
bool batcher_is_running(const batcher *b, request_id id);

/* The tokens of a prompt that were reused, and those with the ones computed so far. */
typedef struct {
    size_t cached, done;
    double start_time; /* as in token_event */
} prompt_progress;

/* All zero while the request waits. */
prompt_progress batcher_progress(const batcher *b, request_id id);

/* While any request is generating, a step takes at most `tokens` of prompts, which is at least 1.
 * That bounds the pause between a stream's tokens. At first only the batch is the limit. */
void batcher_pace_prompts(batcher *b, size_t tokens);

typedef enum {
    FINISH_NOT_YET,
    FINISH_END_TOKEN, /* the event's token is one of end_tokens */
    FINISH_MAX_TOKENS,
    FINISH_CONTEXT_FULL,
    FINISH_GRAMMAR_FAILED, /* the token is NO_TOKEN, and grammar_matcher_status says why */
} finish_reason;

/* The tokens that were drafted for a request so far, and how many of them were right. */
typedef struct {
    size_t drafted, accepted;
} draft_counts;

/* One new token. A request ends with the event that has a reason. */
typedef struct {
    request_id request;
    token_id token;
    finish_reason finish;
    const float *logits;  /* that the token was picked from */
    size_t cached_tokens; /* of the prompt, which were not computed again */
    double start_time;    /* by clock_seconds, when the request first stopped waiting */
    draft_counts drafts;
} token_event;

/* Runs one batch, and only matchers allocate. A request that is still in its prompt gets no event.
 * Any other gets one, and then one more for each token of its draft that was right. They last until
 * the next step. After a failure no request has gained a token, or lost its place. */
keel_status batcher_step(batcher *b, const token_event **events, size_t *count, keel_error *err);

/* The tokens that the last step ran: those of the requests that were generating, and the rest. */
typedef struct {
    size_t requests, generated, prompt;
} step_sizes;

step_sizes batcher_last_step(const batcher *b);
