#include "server/worker.h"

#include "base/alloc.h"
#include "os/clock.h"
#include "os/thread.h"

/* Beside a stream, a prompt's share of a step is what takes about PAUSE_SECONDS. Below LEAST_PACE
 * a step is bound by reading the weights, so a smaller share would hardly be quicker. */
static const double PAUSE_SECONDS = 0.25;
enum { LEAST_PACE = 16 };

typedef enum { TASK_NEW, TASK_IN_BATCHER, TASK_ENDED } task_state;

typedef struct {
    task_state state;
    request_id id;
    bool is_dropped;
    size_t picked, prompt_done;
} task;

struct job {
    worker *w;
    job_order order;
    /* The rest is under the worker's lock. */
    job *next;
    size_t unended;
    pick_list picks;
    keel_error failure;
    task tasks[];
};

struct worker {
    engine *e;
    batcher *batches; /* this and the logprobs are the thread's own */
    logprob_table logprobs;
    size_t limit;
    thread *runner;
    monitor *lock;
    /* The rest is under the lock, which is never held through a step. */
    job *jobs; /* oldest first */
    size_t unended;
    bool is_stopping;
    keel_error halt;
    worker_figures figures;
};

/* The thread */

static void end_task(job *j, task *t) {
    worker *w = j->w;
    if (t->state == TASK_ENDED) return;
    if (t->state == TASK_IN_BATCHER) batcher_cancel(w->batches, t->id);
    t->state = TASK_ENDED;
    w->unended--;
    if (--j->unended == 0) monitor_wake_all(w->lock);
}

static void fail_job(job *j, const keel_error *reason) {
    if (!j->unended) return;
    j->failure = *reason;
    for (size_t i = 0; i < j->order.count; i++) end_task(j, &j->tasks[i]);
    wakeup_signal(j->order.news);
}

static void update_job(worker *w, job *j) {
    if (w->halt.status != KEEL_OK) fail_job(j, &w->halt);
    for (size_t i = 0; i < j->order.count; i++) {
        task *t = &j->tasks[i];
        if (t->is_dropped) end_task(j, t);
        if (t->state != TASK_NEW) continue;
        keel_error err;
        if (batcher_submit(w->batches, &j->order.requests[i], &t->id, &err) == KEEL_OK)
            t->state = TASK_IN_BATCHER;
        else
            fail_job(j, &err);
    }
}

static keel_status add_pick(job *j, size_t index, const token_event *event, keel_error *err) {
    const generation_request *request = &j->order.requests[index];
    if (event->finish == FINISH_GRAMMAR_FAILED)
        return grammar_matcher_status(request->matcher, err);
    pick_list *picks = &j->picks;
    size_t stride = j->order.logprob_count;
    if (!RESERVE(picks->items, picks->capacity, picks->count + 1) ||
        !RESERVE(picks->logprobs, picks->logprob_capacity, (picks->count + 1) * stride))
        return FAIL_MEMORY(err, "the answer");
    if (stride)
        logprobs_compute(&j->w->logprobs, event->logits, event->token, stride - 1,
                         picks->logprobs + picks->count * stride);
    picks->items[picks->count] = pick_of(event);
    picks->items[picks->count++].request = index;
    return KEEL_OK;
}

static void deliver_to(job *j, size_t index, const token_event *event) {
    task *t = &j->tasks[index];
    worker_figures *figures = &j->w->figures;
    if (t->picked++ == 0) figures->cached_tokens += event->cached_tokens;
    figures->picked_tokens++;
    figures->longest_sequence =
        MAX(figures->longest_sequence, j->order.requests[index].prompt_count + t->picked);
    keel_error err;
    if (add_pick(j, index, event, &err) != KEEL_OK) fail_job(j, &err);
    if (event->finish != FINISH_NOT_YET) end_task(j, t);
}

static void report_progress(job *j) {
    for (size_t i = 0; i < j->order.count; i++) {
        task *t = &j->tasks[i];
        if (t->state != TASK_IN_BATCHER || t->picked) continue;
        prompt_progress now = batcher_progress(j->w->batches, t->id);
        if (now.done <= t->prompt_done) continue;
        t->prompt_done = now.done;
        j->picks.has_progress = true;
        j->picks.progress_request = i;
        j->picks.progress = now;
        wakeup_signal(j->order.news);
    }
}

static void deliver(worker *w, const token_event *events, size_t count) {
    for (job *j = w->jobs; j; j = j->next) {
        size_t before = j->picks.count;
        if (j->order.reports_progress) report_progress(j);
        for (size_t i = 0; i < j->order.count; i++)
            for (size_t k = 0; k < count && j->tasks[i].state == TASK_IN_BATCHER; k++)
                if (events[k].request == j->tasks[i].id) deliver_to(j, i, &events[k]);
        if (j->picks.count > before) wakeup_signal(j->order.news);
    }
}

static bool is_running(const job *j) {
    for (const task *t = j->tasks; t < j->tasks + j->order.count; t++)
        if (t->state == TASK_IN_BATCHER && batcher_is_running(j->w->batches, t->id)) return true;
    return false;
}

/* The step would fail again, so those in it must go. If the batcher has none left, all go. */
static void fail_step(worker *w, const keel_error *reason) {
    keel_error lasting;
    if (engine_health(w->e, &lasting) != KEEL_OK) w->halt = lasting;
    bool fails_all = batcher_running(w->batches) == 0;
    for (job *j = w->jobs; j; j = j->next)
        if (fails_all || is_running(j)) fail_job(j, reason);
}

static void account_for_step(worker *w, double seconds) {
    step_sizes sizes = batcher_last_step(w->batches);
    double per_token = seconds / (double)(sizes.generated + sizes.prompt);
    w->figures.steps++;
    w->figures.step_requests += sizes.requests;
    w->figures.prompt_tokens += sizes.prompt;
    w->figures.prompt_seconds += per_token * (double)sizes.prompt;
    w->figures.generation_seconds += per_token * (double)sizes.generated;
    if (sizes.prompt < LEAST_PACE) return;
    size_t pace = (size_t)MIN(PAUSE_SECONDS / per_token, MAX_BATCH);
    batcher_pace_prompts(w->batches, MAX(pace - pace % LEAST_PACE, LEAST_PACE));
}

static void count_load(worker *w) {
    w->figures.running = batcher_running(w->batches);
    w->figures.pages_held = w->figures.pages - engine_free_pages(w->e);
}

static void step(worker *w) {
    const token_event *events;
    size_t count;
    keel_error err;
    monitor_leave(w->lock);
    double start = clock_seconds();
    keel_status status = batcher_step(w->batches, &events, &count, &err);
    double seconds = clock_seconds() - start;
    if (status != KEEL_OK) log_line(LOG_WARNING, "%s; %s", err.cause, err.remedy);
    for (size_t i = 0; i < count; i++)
        if (events[i].finish != FINISH_NOT_YET) engine_log_expert_hits(w->e);
    monitor_enter(w->lock);
    if (status != KEEL_OK) {
        fail_step(w, &err);
        return;
    }
    account_for_step(w, seconds);
    deliver(w, events, count);
}

static void work(void *self) {
    worker *w = self;
    monitor_enter(w->lock);
    while (!w->is_stopping) {
        for (job *j = w->jobs; j; j = j->next) update_job(w, j);
        count_load(w);
        if (w->unended)
            step(w);
        else
            monitor_wait(w->lock);
    }
    monitor_leave(w->lock);
}

/* The other threads */

static keel_status prepare(worker *w, keel_error *err) {
    w->lock = monitor_create();
    if (!w->lock || !logprobs_init(&w->logprobs, engine_describe(w->e)->vocab_size))
        return FAIL_MEMORY(err, "the engine's thread");
    TRY(batcher_create(w->e, &w->batches, err));
    batcher_pace_prompts(w->batches, LEAST_PACE);
    w->figures.pages = engine_free_pages(w->e);
    return thread_start(work, w, &w->runner, err);
}

keel_status worker_start(engine *e, size_t queue_limit, worker **started, keel_error *err) {
    worker *w = NEW(worker);
    if (!w) return FAIL_MEMORY(err, "the engine's thread");
    w->e = e;
    w->limit = engine_describe(e)->sequences + queue_limit;
    keel_status status = prepare(w, err);
    if (status == KEEL_OK)
        *started = w;
    else
        worker_stop(w);
    return status;
}

static void wake_and_leave(worker *w) {
    monitor_wake_all(w->lock);
    monitor_leave(w->lock);
}

void worker_stop(worker *w) {
    if (!w) return;
    if (w->runner) {
        monitor_enter(w->lock);
        w->is_stopping = true;
        wake_and_leave(w);
        thread_join(w->runner);
    }
    batcher_free(w->batches);
    logprobs_free(&w->logprobs);
    monitor_free(w->lock);
    mem_free(w);
}

void worker_halt(worker *w, const keel_error *reason) {
    monitor_enter(w->lock);
    w->halt = *reason;
    wake_and_leave(w);
}

keel_status worker_health(worker *w, keel_error *err) {
    monitor_enter(w->lock);
    *err = w->halt;
    monitor_leave(w->lock);
    return err->status != KEEL_OK ? err->status : engine_health(w->e, err);
}

worker_figures worker_measure(worker *w) {
    monitor_enter(w->lock);
    worker_figures figures = w->figures;
    figures.waiting = w->unended - figures.running;
    monitor_leave(w->lock);
    return figures;
}

static job **link_to(worker *w, const job *j) {
    job **link = &w->jobs;
    while (*link != j) link = &(*link)->next;
    return link;
}

static keel_status enqueue(worker *w, job *j, keel_error *err) {
    if (w->halt.status != KEEL_OK) return (*err = w->halt).status;
    if (j->unended > w->limit - w->unended)
        return FAIL(err, KEEL_ERROR_LIMIT, "try again later, or raise --max-queue",
                    "the queue is full: it has %zu requests, and takes %zu", w->unended, w->limit);
    *link_to(w, NULL) = j;
    w->unended += j->unended;
    return KEEL_OK;
}

keel_status worker_submit(worker *w, job_order order, job **submitted, keel_error *err) {
    TRY(engine_health(w->e, err));
    job *j = mem_alloc(1, sizeof *j + order.count * sizeof(task));
    if (!j) return FAIL_MEMORY(err, "a request");
    j->w = w;
    j->order = order;
    j->unended = order.count;
    monitor_enter(w->lock);
    keel_status status = enqueue(w, j, err);
    wake_and_leave(w);
    if (status == KEEL_OK)
        *submitted = j;
    else
        mem_free(j);
    return status;
}

void pick_list_free(pick_list *list) {
    mem_free(list->items);
    mem_free(list->logprobs);
}

keel_status job_wait(job *j, int peer, pick_list *picks, keel_error *err) {
    keel_status status = KEEL_OK;
    picks->count = 0;
    picks->has_progress = false;
    while (status == KEEL_OK && pick_list_is_empty(picks) && wakeup_wait(j->order.news, peer)) {
        monitor_enter(j->w->lock);
        pick_list empty = *picks;
        *picks = j->picks;
        j->picks = empty;
        /* A failure is told only after the tokens that came before it. */
        if (j->failure.status != KEEL_OK && picks->count)
            wakeup_signal(j->order.news);
        else if (j->failure.status != KEEL_OK)
            status = (*err = j->failure).status;
        monitor_leave(j->w->lock);
    }
    return status;
}

void job_drop(job *j, size_t request) {
    monitor_enter(j->w->lock);
    j->tasks[request].is_dropped = true;
    monitor_leave(j->w->lock);
}

void job_close(job *j) {
    if (!j) return;
    worker *w = j->w;
    monitor_enter(w->lock);
    for (size_t i = 0; i < j->order.count; i++) j->tasks[i].is_dropped = true;
    while (j->unended) monitor_wait(w->lock);
    *link_to(w, j) = j->next;
    monitor_leave(w->lock);
    pick_list_free(&j->picks);
    mem_free(j);
}
