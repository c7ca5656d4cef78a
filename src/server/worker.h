/* The one thread that drives the batcher, and the queue through which other threads reach it.
 * It never waits for them: tokens collect in each job until its owner takes them. */
#pragma once

#include "generate/completion.h"
#include "os/socket.h"

typedef struct worker worker;

/* It borrows the engine. It takes `queue_limit` more requests than the engine has sequences. */
keel_status worker_start(engine *e, size_t queue_limit, worker **started, keel_error *err);

/* Every job must be closed first. NULL does nothing. */
void worker_stop(worker *w);

/* Fails every job, and all that come later, with `reason`. So does a failure of engine_health. */
void worker_halt(worker *w, const keel_error *reason);

/* KEEL_OK, or the reason that it has halted. */
keel_status worker_health(worker *w, keel_error *err);

typedef struct {
    size_t running, waiting; /* requests */
    size_t pages, pages_held;
    uint64_t steps, step_requests, longest_sequence;
    uint64_t prompt_tokens, cached_tokens, picked_tokens;
    double prompt_seconds, generation_seconds;
} worker_figures;

worker_figures worker_measure(worker *w);

/* The requests of one client. Only the thread that submitted it uses it. */
typedef struct job job;

typedef struct {
    const generation_request *requests; /* borrowed, with all they point to, until it is closed */
    size_t count;
    size_t logprob_count; /* as in completion_request */
    bool reports_progress;
    wakeup news; /* borrowed; job_wait waits on it */
} job_order;

/* KEEL_ERROR_LIMIT means that the queue is full. */
keel_status worker_submit(worker *w, job_order order, job **submitted, keel_error *err);

/* Start from {0}. */
typedef struct {
    pick *items;             /* `request` is an index in the order */
    token_logprob *logprobs; /* logprob_count for each item, as logprobs_compute gives them */
    size_t count, capacity, logprob_capacity;
    /* Of the latest step that ran part of a prompt, if the order asks for it. */
    bool has_progress;
    size_t progress_request;
    prompt_progress progress;
} pick_list;

void pick_list_free(pick_list *list);

static inline bool pick_list_is_empty(const pick_list *list) {
    return !list->count && !list->has_progress;
}

/* Waits for tokens or progress, and puts them in place of what `picks` held. If the socket `peer`
 * hangs up first, the list comes back empty. */
keel_status job_wait(job *j, int peer, pick_list *picks, keel_error *err);

/* Ends one request. Tokens that were already picked for it may still come. */
void job_drop(job *j, size_t request);

/* Ends what is left, which may mean waiting for the step under way. NULL does nothing. */
void job_close(job *j);
