#include "server/music/jobs.h"

#include <stdio.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "os/thread.h"
#include "text/json_values.h"

typedef enum { JOB_WAITING, JOB_RUNNING, JOB_DONE, JOB_FAILED, JOB_CANCELLED } job_status;

typedef struct job {
    struct job *next;
    task *t;
    job_status status;
    bool must_stop;
    char stage[64];
    uint64_t done, total;
    keel_error failure;
} job;

typedef struct watcher {
    struct watcher *next;
    wakeup news; /* signalled when any job ends */
} watcher;

struct job_queue {
    queue_options options;
    const task_setting *setting;
    registry *text_models;
    thread *runner;
    wakeup news;
    monitor *lock; /* over the rest, and the jobs but for a running one's task */
    job *jobs;     /* the oldest first */
    job *running;
    watcher *watchers;
    bool is_closed;
};

/* Under the lock */

static bool has_ended(const job *j) {
    return j->status > JOB_RUNNING;
}

static job **link_to(job_queue *q, const job *j) {
    job **link = &q->jobs;
    while (*link != j) link = &(*link)->next;
    return link;
}

static void forget(job_queue *q, job *j) {
    *link_to(q, j) = j->next;
    task_free(j->t);
    mem_free(j);
}

static void end_job(job_queue *q, job *j, job_status status) {
    j->status = status;
    task_retire(j->t, status == JOB_DONE);
    for (const watcher *w = q->watchers; w; w = w->next) wakeup_signal(w->news);
    job *oldest = NULL;
    size_t count = 0;
    for (job *each = q->jobs; each; each = each->next) {
        if (each == j || !has_ended(each) || each->t->client != j->t->client) continue;
        if (!count++) oldest = each;
    }
    if (count >= MAX_FINISHED_JOBS) forget(q, oldest);
}

static void cancel(job_queue *q, job *j) {
    if (j->status == JOB_WAITING) end_job(q, j, JOB_CANCELLED);
    if (j->status == JOB_RUNNING) j->must_stop = true;
    wakeup_signal(q->news);
}

static job *first_waiting(const job_queue *q) {
    job *j = q->jobs;
    while (j && j->status != JOB_WAITING) j = j->next;
    return j;
}

/* Those that have yet to end, before `last` or else in all. */
static size_t count_ahead(const job_queue *q, const job *last) {
    size_t count = 0;
    for (const job *j = q->jobs; j != last; j = j->next) count += !has_ended(j);
    return count;
}

static job *find_job(const job_queue *q, uint32_t client, const char *id) {
    job *j = q->jobs;
    while (j && (j->t->client != client || strcmp(j->t->id.text, id) != 0)) j = j->next;
    return j;
}

/* To acestep.cpp's clients, a job that waits is running. */
static json_t *state_of(const job_queue *q, const job *j) {
    static const char *const statuses[] = {"running", "running", "done", "failed", "cancelled"};
    static const char *const kinds[] = {"lm", "synth", "understand", "encode", "decode", "takes"};
    job_status status = j->must_stop && !has_ended(j) ? JOB_CANCELLED : j->status;
    json_t *state =
        json_pack("{ss ss ss sO*}", "id", j->t->id.text, "status", statuses[status], "kind",
                  kinds[j->t->kind], "title", json_object_get(j->t->facts, "title"));
    if (status == JOB_WAITING)
        return with_field(state, "ahead", json_integer((json_int_t)count_ahead(q, j)));
    if (status == JOB_RUNNING)
        return with_fields(state, json_pack("{ss sI sI}", "stage", j->stage, "done",
                                            (json_int_t)j->done, "total", (json_int_t)j->total));
    if (status == JOB_FAILED) {
        char message[sizeof j->failure.cause + sizeof j->failure.remedy + 2];
        snprintf(message, sizeof message, "%s; %s", j->failure.cause, j->failure.remedy);
        return with_field(state, "error", json_text(slice_of(message)));
    }
    return has_ended(j) && j->t->kept ? with_field(state, "takes", json_incref(j->t->kept)) : state;
}

/* The queue's thread */

/* False if the running job must stop. */
static bool show_progress(job_queue *q, const char *stage, uint64_t done, uint64_t total) {
    monitor_enter(q->lock);
    job *j = q->running;
    snprintf(j->stage, sizeof j->stage, "%s", stage);
    j->done = done;
    j->total = total;
    bool goes_on = !j->must_stop;
    monitor_leave(q->lock);
    return goes_on;
}

static bool report_steps(void *self, const char *stage, uint64_t done, uint64_t total) {
    job_queue *q = self;
    if (!done) q->options.source.count(q->options.source.user);
    return show_progress(q, stage, done, total);
}

static bool report_bytes(void *self, const char *what, uint64_t done, uint64_t total) {
    return show_progress(self, strcmp(what, "writing") == 0 ? what : "loading", done, total);
}

static keel_status attempt(job_queue *q, task *t, keel_error *err) {
    const music_source *source = &q->options.source;
    task_setting setting = *q->setting;
    setting.order.progress = (progress_handler){report_steps, q};
    setting.order.loading = (progress_handler){report_bytes, q};
    keel_status status = source->begin(source->user, &setting.devices, &setting.order.shelf, err);
    if (status == KEEL_OK) status = task_run(t, &setting, err);
    source->count(source->user);
    return status;
}

/* Waits until the registry grants `state`. */
static keel_status take_turn(job_queue *q, guest_state state, keel_error *err) {
    while (!registry_set_guest(q->text_models, state, q->news)) {
        if (!show_progress(q, "waiting for memory", 0, 0))
            return FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "interrupted");
        wakeup_wait(q->news, NO_SOCKET);
    }
    return KEEL_OK;
}

static void unload(job_queue *q) {
    q->options.source.unload(q->options.source.user);
    registry_set_guest(q->text_models, GUEST_ABSENT, q->news);
}

static keel_status run_task(job_queue *q, task *t, keel_error *err) {
    if (!registry_set_guest(q->text_models, GUEST_BUSY, q->news)) unload(q);
    TRY(take_turn(q, GUEST_BUSY, err));
    keel_status status = attempt(q, t, err);
    if (status != KEEL_ERROR_MEMORY || t->kept || !registry_has_loaded(q->text_models))
        return status;
    unload(q);
    TRY(take_turn(q, GUEST_ALONE, err));
    return attempt(q, t, err);
}

static void run_job(job_queue *q, job *j) {
    keel_error err = {0};
    double start = clock_seconds();
    keel_status status = run_task(q, j->t, &err);
    if (status == KEEL_OK)
        log_line(LOG_INFO, "job %s took %.1f s", j->t->id.text, clock_seconds() - start);
    else if (status != KEEL_ERROR_CANCELLED)
        log_line(LOG_WARNING, "job %s failed: %s; %s", j->t->id.text, err.cause, err.remedy);
    /* A device that was lost is opened afresh. */
    if (status == KEEL_ERROR_DEVICE || status == KEEL_ERROR_MEMORY) unload(q);
    task_explain(j->t, &err);
    monitor_enter(q->lock);
    j->failure = err;
    q->running = NULL;
    end_job(q, j, j->must_stop ? JOB_CANCELLED : status == KEEL_OK ? JOB_DONE : JOB_FAILED);
    monitor_leave(q->lock);
}

/* False once the queue is closed. */
static bool take_next(job_queue *q, job **next) {
    monitor_enter(q->lock);
    bool is_open = !q->is_closed;
    *next = q->running = first_waiting(q);
    if (*next) (*next)->status = JOB_RUNNING;
    monitor_leave(q->lock);
    return is_open;
}

static void run_jobs(void *self) {
    job_queue *q = self;
    double last_use = 0;
    bool is_loaded = false;
    for (job *j; take_next(q, &j);) {
        double left = q->options.idle_seconds - (clock_seconds() - last_use);
        bool sleeps = is_loaded && q->options.idle_seconds >= 0;
        if (j) {
            run_job(q, j);
            last_use = clock_seconds();
            is_loaded = true;
        } else if (is_loaded && ((sleeps && left <= 0) ||
                                 !registry_set_guest(q->text_models, GUEST_IDLE, q->news))) {
            unload(q);
            is_loaded = false;
        } else if (sleeps) {
            wakeup_wait_at_most(q->news, MIN(left, 3600));
        } else {
            wakeup_wait(q->news, NO_SOCKET);
        }
    }
    unload(q);
}

/* Any thread */

keel_status jobs_start(queue_options options, const task_setting *setting, registry *text_models,
                       job_queue **started, keel_error *err) {
    job_queue *q = NEW(job_queue);
    if (!q) return FAIL_MEMORY(err, "the queue");
    *q = (job_queue){.options = options,
                     .setting = setting,
                     .text_models = text_models,
                     .lock = monitor_create()};
    keel_status status = wakeup_open(&q->news, err);
    if (!q->lock) status = FAIL_MEMORY(err, "the queue");
    if (status == KEEL_OK) status = thread_start(run_jobs, q, &q->runner, err);
    if (status == KEEL_OK)
        *started = q;
    else
        jobs_stop(q);
    return status;
}

static void close_queue(job_queue *q, bool spares_takes) {
    monitor_enter(q->lock);
    q->is_closed = true;
    for (job *j; (j = first_waiting(q));) cancel(q, j);
    if (q->running && !(spares_takes && q->running->t->kind == TASK_TAKES)) cancel(q, q->running);
    wakeup_signal(q->news);
    monitor_leave(q->lock);
}

void jobs_drain(job_queue *q) {
    close_queue(q, true);
}

bool jobs_are_running(job_queue *q) {
    monitor_enter(q->lock);
    bool is_running = q->running && !q->running->must_stop;
    monitor_leave(q->lock);
    return is_running;
}

void jobs_stop(job_queue *q) {
    if (!q) return;
    if (q->runner) close_queue(q, false);
    thread_join(q->runner);
    while (q->jobs) forget(q, q->jobs);
    wakeup_close(q->news);
    monitor_free(q->lock);
    mem_free(q);
}

static keel_status check_room(const job_queue *q, keel_error *err) {
    size_t count = count_ahead(q, NULL);
    if (q->is_closed)
        return FAIL(err, KEEL_ERROR_CANCELLED, "try again later", "the server is shutting down");
    if (count <= q->options.most_waiting) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "try again later, or raise --max-queue",
                "the queue is full: one job runs, and %zu more wait", count - 1);
}

keel_status jobs_check_room(job_queue *q, keel_error *err) {
    monitor_enter(q->lock);
    keel_status status = check_room(q, err);
    monitor_leave(q->lock);
    return status;
}

keel_status jobs_add(job_queue *q, task *t, keel_error *err) {
    job *j = NEW(job);
    if (!j) return FAIL_MEMORY(err, "the job");
    *j = (job){.t = t, .stage = "loading"};
    monitor_enter(q->lock);
    keel_status status = check_room(q, err);
    if (status == KEEL_OK)
        *link_to(q, NULL) = j;
    else
        mem_free(j);
    wakeup_signal(q->news);
    monitor_leave(q->lock);
    return status;
}

bool jobs_act(job_queue *q, uint32_t client, const char *id, job_action action, json_t **state) {
    monitor_enter(q->lock);
    job *j = find_job(q, client, id);
    bool is_found = j;
    if (j && action != JOB_LOOK) cancel(q, j);
    if (j) *state = state_of(q, j);
    if (j && action == JOB_FORGET && has_ended(j)) forget(q, j);
    monitor_leave(q->lock);
    return is_found;
}

keel_status jobs_await(job_queue *q, uint32_t client, const char *id, wakeup news, int peer,
                       keel_error *err) {
    monitor_enter(q->lock);
    watcher own = {.next = q->watchers, .news = news}, **link = &q->watchers;
    q->watchers = &own;
    const job *j;
    for (bool is_there = true; (j = find_job(q, client, id)) && !has_ended(j) && is_there;) {
        monitor_leave(q->lock);
        is_there = wakeup_wait(news, peer);
        monitor_enter(q->lock);
    }
    while (*link != &own) link = &(*link)->next;
    *link = own.next;
    keel_status status = KEEL_OK;
    if (j && j->status == JOB_FAILED)
        status = (*err = j->failure).status;
    else if (!j || j->status != JOB_DONE)
        status = FAIL(err, KEEL_ERROR_ARGUMENT, "submit it again", "%s",
                      j ? "the job was cancelled" : "there is no such job");
    monitor_leave(q->lock);
    return status;
}

bool jobs_need_file(job_queue *q, const char *path) {
    bool is_needed = false;
    monitor_enter(q->lock);
    for (const job *j = q->jobs; j; j = j->next)
        is_needed |= !has_ended(j) && !j->must_stop && task_reads(j->t, path);
    monitor_leave(q->lock);
    return is_needed;
}

json_t *jobs_list(job_queue *q, uint32_t client) {
    json_t *list = json_array();
    monitor_enter(q->lock);
    for (const job *j = q->jobs; j; j = j->next)
        if (j->t->client == client) list = with_item(list, state_of(q, j));
    monitor_leave(q->lock);
    return list;
}

keel_status jobs_result(job_queue *q, uint32_t client, const char *id, job_result *result,
                        keel_error *err) {
    keel_status status = KEEL_OK;
    monitor_enter(q->lock);
    const job *j = find_job(q, client, id);
    if (j && j->status == JOB_DONE) {
        status = file_map_open(task_result(j->t).text, &result->bytes, err);
        snprintf(result->type, sizeof result->type, "%s", j->t->result_type);
    }
    monitor_leave(q->lock);
    return status;
}
