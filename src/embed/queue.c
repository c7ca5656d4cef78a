/* Packs the inputs of all callers into batches. There is no thread for that: whichever caller finds
 * the model idle runs the next batch, for everyone. */
#include "embed/embedder.h"
#include "os/clock.h"

typedef struct embed_job {
    struct embed_job *next;
    const embed_inputs *inputs;
    float *results;
    size_t taken, done; /* inputs; those between are in the batch that is running */
    keel_error failure;
} embed_job;

static embed_job **link_to(embedder *e, const embed_job *job) {
    embed_job **link = &e->jobs;
    while (*link != job) link = &(*link)->next;
    return link;
}

static bool take_input(embedder *e, embed_job *job) {
    text_batch *batch = &e->batch;
    if (job->taken == job->inputs->count || job->failure.status != KEEL_OK) return false;
    const embed_input *input = &job->inputs->items[job->taken];
    if (batch->count == MAX_BATCH_TEXTS ||
        (batch->count && batch->tokens + input->count > e->batch_tokens))
        return false;
    size_t row = e->info.pooling == POOLING_NONE ? input->first : job->taken;
    batch->texts[batch->count++] =
        (batch_text){job->inputs->tokens.ids + input->first, input->count, input->query_count,
                     job->results + row * e->info.size};
    batch->tokens += input->count;
    job->taken++;
    return true;
}

/* The jobs give an input each in turn, so a query does not wait behind a corpus. The first job then
 * goes last, so that one with a long input gets an empty batch. */
static void pack(embedder *e) {
    e->batch.count = e->batch.tokens = 0;
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (embed_job *job = e->jobs; job; job = job->next) has_grown |= take_input(e, job);
    }
    embed_job *first = e->jobs;
    e->jobs = first->next;
    first->next = NULL;
    *link_to(e, NULL) = first;
}

static void run_batch(embedder *e) {
    pack(e);
    e->is_running = true;
    monitor_leave(e->lock);
    keel_error err;
    double start = clock_seconds();
    keel_status status = embedder_compute(e, &err);
    monitor_enter(e->lock);
    e->is_running = false;
    e->figures.batches++;
    e->figures.inputs += e->batch.count;
    e->figures.tokens += e->batch.tokens;
    e->figures.seconds += clock_seconds() - start;
    if (status == KEEL_ERROR_DEVICE || status == KEEL_ERROR_IO) e->halt = err;
    for (embed_job *job = e->jobs; job; job = job->next) {
        if (status != KEEL_OK && job->taken > job->done) job->failure = err;
        job->done = job->taken;
    }
    monitor_wake_all(e->lock);
}

static void check_wanted(embedder *e, embed_job *job, cancel_check cancel) {
    monitor_leave(e->lock);
    bool is_cancelled = cancel.is_cancelled && cancel.is_cancelled(cancel.user);
    monitor_enter(e->lock);
    if (job->failure.status != KEEL_OK) return;
    job->failure = e->halt;
    if (is_cancelled)
        error_set(&job->failure, KEEL_ERROR_CANCELLED, "ask again", "the embedding was cancelled");
}

/* The batch that is running may write to its results, so it cannot leave until that ends. */
static bool has_ended(const embed_job *job) {
    return job->done == job->taken &&
           (job->done == job->inputs->count || job->failure.status != KEEL_OK);
}

keel_status embedder_run(embedder *e, const embed_inputs *inputs, cancel_check cancel,
                         float *results, keel_error *err) {
    embed_job job = {.inputs = inputs};
    job.results = results;
    monitor_enter(e->lock);
    *link_to(e, NULL) = &job;
    e->figures.runs++;
    while (!has_ended(&job)) {
        check_wanted(e, &job, cancel);
        if (has_ended(&job)) break;
        if (e->is_running)
            monitor_wait(e->lock);
        else
            run_batch(e);
    }
    *link_to(e, &job) = job.next;
    e->figures.runs--;
    monitor_leave(e->lock);
    if (job.failure.status != KEEL_OK) *err = job.failure;
    return job.failure.status;
}

size_t embedder_result_rows(const embedder *e, const embed_inputs *inputs) {
    return e->info.pooling == POOLING_NONE ? inputs->tokens.count : inputs->count;
}

void embedder_halt(embedder *e, const keel_error *reason) {
    monitor_enter(e->lock);
    e->halt = *reason;
    monitor_leave(e->lock);
}

keel_status embedder_health(embedder *e, keel_error *err) {
    monitor_enter(e->lock);
    *err = e->halt;
    monitor_leave(e->lock);
    return err->status != KEEL_OK ? err->status : gguf_check_unchanged(model_file(e->m), err);
}

embedder_figures embedder_measure(embedder *e) {
    monitor_enter(e->lock);
    embedder_figures figures = e->figures;
    monitor_leave(e->lock);
    return figures;
}
