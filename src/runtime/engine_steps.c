/* Running an engine: its steps, alone or as a stage of a pipeline, and its drafts. */
#include <math.h>

#include "os/clock.h"
#include "quant/half.h"
#include "runtime/draft_model.h"
#include "runtime/engine_parts.h"

/* One more than an all-ones exponent carries into the sign bit. The fixed inner loop vectorizes. */
static bool all_finite(const float *values, size_t count) {
    enum { LANES = 16 };
    uint32_t carries[LANES] = {0}, any = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            carries[lane] |= (bits_of_float(values[i + lane]) & 0x7f800000) + 0x00800000;
    for (; i < count; i++) any |= (bits_of_float(values[i]) & 0x7f800000) + 0x00800000;
    for (size_t lane = 0; lane < LANES; lane++) any |= carries[lane];
    return any >> 31 == 0;
}

static keel_status check_logits(const engine *e, size_t rows, keel_error *err) {
    if (all_finite(e->logits, rows * e->output_size)) return KEEL_OK;
    TRY(model_check_weights(e->m, err));
    return FAIL(err, KEEL_ERROR_NUMERIC,
                "try -ctk f32 -ctv f32, in case the KV cache overflowed, or another file of the "
                "model",
                "the model's logits hold a NaN or an infinity, though its weights do not");
}

static executable *bucket_for(const engine *e, size_t tokens) {
    size_t bucket = 0;
    while (e->print.buckets[bucket].bounds.of[e->print.pass.token_symbol] < tokens) bucket++;
    return e->buckets[bucket];
}

static bool is_pipeline(const engine *e) {
    return e->limits.stages > 1;
}

/* In a pipeline, or while steps flow through the GPUs, later steps have counted on a step that
 * fails. One with bad logits has run. */
static void note_failure(engine *e, keel_status status, const keel_error *err) {
    bool breaks_pipeline =
        (is_pipeline(e) || e->flowing) && status != KEEL_OK && status != KEEL_ERROR_NUMERIC;
    if (e->device_failed || (status != KEEL_ERROR_DEVICE && !e->is_replaying && !breaks_pipeline))
        return;
    e->device_failure = *err;
    e->device_failed = true;
}

static keel_status finish_flowing(void *self, keel_error *err) {
    return executable_finish(((engine *)self)->flowing, err);
}

keel_status engine_drain_gpus(engine *e, keel_error *err) {
    if (!e->flowing) return KEEL_OK;
    keel_status status = gguf_use(model_file(e->m), finish_flowing, e, err);
    note_failure(e, status, err);
    e->flowing = NULL;
    return status;
}

/* Whether nothing needs what the oldest step makes until a later step has run. */
static bool may_flow(const engine *e, const executable *exe) {
    const flight *f = &e->flights[e->oldest];
    if (e->drafts.kinds & DRAFT_MTP &&
        (!f->is_sure || is_pipeline(e) || !backlog_takes(model_describe(e->m), f->count)))
        return false;
    return executable_is_pipelined(exe) && !e->inputs.outputs && !e->store.save &&
           !e->print.shape.stage.after;
}

/* A run that stops part of the way has replayed tokens in only some layers. */
static keel_status run_model(engine *e, executable *exe, keel_error *err) {
    const forward_pass *pass = &e->print.pass;
    symbol_sizes sizes = {0};
    sizes.of[pass->token_symbol] = e->inputs.tokens;
    sizes.of[pass->output_symbol] = e->inputs.outputs;
    e->is_replaying = e->inputs.has_replay;
    bool flows = may_flow(e, exe);
    TRY((flows ? executable_start : executable_run)(exe, &sizes, err));
    e->flowing = flows ? exe : NULL;
    e->is_replaying = false;
    return KEEL_OK;
}

static keel_status run_staged(engine *e, executable **used, keel_error *err) {
    const forward_pass *pass = &e->print.pass;
    if (pass->inputs.lookups != NO_VALUE && pass->graph->values[pass->inputs.lookups].readers)
        inputs_look_up(&e->inputs, e->m);
    bool streams = e->streaming && should_stream(&e->stream_costs, e->inputs.tokens);
    executable *exe = *used = streams ? e->streaming : bucket_for(e, e->inputs.tokens);
    if (exe != e->flowing) TRY(engine_drain_gpus(e, err));
    TRY(inputs_write(&e->inputs, &e->kv, &pass->inputs, e->embeddings, exe, err));
    TRY(span_inputs_write(&e->pictures, &pass->pictures, exe, err));
    double start = clock_seconds();
    TRY(run_model(e, exe, err));
    note_step(&e->stream_costs, e->inputs.tokens, streams, clock_seconds() - start);
    return KEEL_OK;
}

static void note_replayed(engine *e, const flight *f) {
    for (size_t i = 0; e->kv.is_recurrent && i < f->count; i++)
        slots_note_replayed(&e->kv.states, f->chunks[i].sequence);
}

static keel_status run_oldest(void *self, keel_error *err) {
    engine *e = self;
    const flight *f = &e->flights[e->oldest];
    executable *exe;
    if (!is_pipeline(e)) inputs_stage(&e->inputs, e->m, &e->kv, f->chunks, f->count);
    TRY(run_staged(e, &exe, err));
    if (!is_pipeline(e)) note_replayed(e, f);
    if (e->flowing && e->drafts.kinds & DRAFT_MTP) backlog_add(&e->backlog, f->chunks);
    if (e->flowing) return KEEL_OK;
    TRY(executable_read(exe, e->print.pass.logits, 0, e->inputs.outputs, e->logits, err));
    TRY(check_logits(e, e->inputs.outputs, err));
    if (!(e->drafts.kinds & DRAFT_MTP)) return KEEL_OK;
    return mtp_follow(&e->mtp, &e->inputs, &e->kv, f->chunks, f->count, exe, err);
}

static keel_status stage_pictures(engine *e, const engine_chunk *chunks, size_t count,
                                  keel_error *err) {
    e->pictures.count = 0;
    for (const engine_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        size_t first = engine_length(e, chunk->sequence);
        if (e->spans[chunk->sequence].count) TRY(engine_drain_gpus(e, err)); /* for the projector */
        TRY(span_inputs_add(&e->pictures, model_describe(e->m), e->spans[chunk->sequence], first,
                            first + chunk->count, err));
    }
    return KEEL_OK;
}

/* Each stage runs the steps in order, so the cache may go on as if this one had run. */
static void send_ahead(engine *e, const flight *f) {
    inputs_stage(&e->inputs, e->m, &e->kv, f->chunks, f->count);
    e->earlier.send(e->earlier.user, message_write(&e->message, &e->inputs, &e->pictures, NULL));
    note_replayed(e, f);
    for (size_t i = 0; f->is_in_cache && i < f->count; i++)
        kv_accept(&e->kv, f->chunks[i].sequence, SIZE_MAX);
}

bool engine_can_start(const engine *e) {
    return e->in_flight < e->limits.stages + is_pipeline(e);
}

/* B batches take as long as B + stages - 1, and each costs as much as STEP_COST more tokens would.
 * The root makes that time least. */
size_t engine_prompt_batch(const engine *e, size_t tokens) {
    enum { STEP_COST = 12, TILE = 16 };
    if (!is_pipeline(e)) return e->limits.batch;
    size_t best = (size_t)sqrt((double)(tokens * e->earlier.stages) / STEP_COST);
    size_t batches = MAX(MIN(best, tokens / e->earlier.least_batch), 1);
    return MIN(round_up(ceil_div(tokens, batches), TILE), e->limits.batch);
}

size_t engine_in_flight(const engine *e) {
    return e->in_flight;
}

static keel_status refuse_unaccepted(keel_error *err) {
    return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                "a step was run before the last one was accepted");
}

keel_status engine_start(engine *e, const engine_chunk *chunks, size_t count, bool is_sure,
                         keel_error *err) {
    if (!engine_can_start(e)) return refuse_unaccepted(err);
    if (e->device_failed) return engine_health(e, err);
    TRY(engine_check_step(e, chunks, count, err));
    TRY(stage_pictures(e, chunks, count, err));
    flight *f = &e->flights[(e->oldest + e->in_flight++) % MAX_IN_FLIGHT];
    f->count = count;
    f->is_sure = is_sure;
    f->is_in_cache = is_sure && is_pipeline(e);
    for (size_t i = 0; i < count; i++) {
        kv_reserve(&e->kv, chunks[i].sequence, chunks[i].tokens, chunks[i].count);
        f->chunks[i] = chunks[i];
        f->restarts[i] = e->kv.sequences[chunks[i].sequence].restarts;
    }
    for (size_t i = 0; i < count; i++) kv_plan_snapshots(&e->kv, chunks[i].sequence);
    if (is_pipeline(e)) send_ahead(e, f);
    return KEEL_OK;
}

/* False once the chunk's sequence has been emptied, after which it may be another step's. */
static bool still_holds(const engine *e, const flight *f, size_t chunk) {
    return f->restarts[chunk] == e->kv.sequences[f->chunks[chunk].sequence].restarts;
}

static keel_status take_message(engine *e, slice message, keel_error *err) {
    return message_read(&e->message, message, &e->inputs, &e->pictures, &e->embeddings, err);
}

static keel_status receive_oldest(engine *e, keel_error *err) {
    if (e->device_failed) return engine_health(e, err);
    slice message;
    TRY(e->earlier.receive(e->earlier.user, &message, err));
    return take_message(e, message, err);
}

static const size_t NO_TOKENS[MAX_SEQUENCES];

keel_status engine_finish(engine *e, keel_error *err) {
    keel_status status = is_pipeline(e) ? receive_oldest(e, err) : KEEL_OK;
    if (status == KEEL_OK) status = gguf_use(model_file(e->m), run_oldest, e, err);
    if (is_pipeline(e)) e->embeddings = NULL;
    note_failure(e, status, err);
    if (status == KEEL_OK) return status;
    const flight *f = &e->flights[e->oldest];
    for (size_t i = 0; f->is_in_cache && i < f->count; i++)
        if (still_holds(e, f, i)) engine_clear(e, f->chunks[i].sequence);
    engine_accept(e, NO_TOKENS);
    return status;
}

keel_status engine_run(engine *e, const engine_chunk *chunks, size_t count, keel_error *err) {
    if (e->in_flight) return refuse_unaccepted(err);
    if (count == 0) return KEEL_OK;
    TRY(engine_start(e, chunks, count, false, err));
    return engine_finish(e, err);
}

void engine_accept(engine *e, const size_t *counts) {
    if (!e->in_flight) return;
    const flight *f = &e->flights[e->oldest];
    for (size_t i = 0, row = 0; i < f->count; row += f->chunks[i++].count) {
        if (!still_holds(e, f, i)) continue;
        size_t sequence = f->chunks[i].sequence, before = engine_length(e, sequence);
        if (!f->is_in_cache) kv_accept(&e->kv, sequence, counts ? counts[i] : SIZE_MAX);
        size_t kept = f->is_in_cache ? f->chunks[i].count : engine_length(e, sequence) - before;
        if (kept && e->drafts.kinds & DRAFT_MTP && !e->flowing)
            mtp_accept(&e->mtp, sequence, row + kept - 1);
        if (kept && e->store.save) e->store.save(e->store.user, sequence);
    }
    e->oldest = (e->oldest + 1) % MAX_IN_FLIGHT;
    e->in_flight--;
}

/* They are run all the same, since the cache counts on them. */
void engine_abandon(engine *e) {
    while (e->in_flight)
        if (engine_finish(e, &(keel_error){0}) == KEEL_OK) engine_accept(e, NO_TOKENS);
}

keel_status engine_step(engine *e, const engine_chunk *chunks, size_t count, keel_error *err) {
    TRY(engine_run(e, chunks, count, err));
    engine_accept(e, NULL);
    return KEEL_OK;
}

keel_status engine_step_trunk(engine *e, const engine_chunk *chunks, size_t count,
                              const float *embeddings, keel_error *err) {
    e->embeddings = embeddings;
    keel_status status = engine_step(e, chunks, count, err);
    e->embeddings = NULL;
    return status;
}

const float *engine_logits(const engine *e, size_t row) {
    return e->logits + row * e->output_size;
}

/* Where the step that starts at token `start` of a chunk ends, and the first that has logits. */
typedef struct {
    size_t first_output, end;
} feed_step;

static feed_step feed_step_at(const engine *e, const engine_chunk *chunk, size_t start) {
    size_t first_output = MAX(start, chunk->count - chunk->outputs);
    size_t batch = engine_prompt_batch(e, chunk->count);
    size_t end = MIN(chunk->count, MIN(start + batch, first_output + e->limits.outputs));
    return (feed_step){.first_output = MIN(first_output, end), .end = end};
}

static keel_status feed(engine *e, const engine_chunk *chunk, logits_handler *handler, void *user,
                        keel_error *err) {
    for (size_t started = 0, finished = 0; finished < chunk->count;) {
        while (started < chunk->count && engine_can_start(e)) {
            feed_step next = feed_step_at(e, chunk, started);
            engine_chunk part = {.sequence = chunk->sequence,
                                 .tokens = chunk->tokens + started,
                                 .count = next.end - started,
                                 .outputs = next.end - next.first_output};
            TRY(engine_start(e, &part, 1, true, err));
            started = next.end;
        }
        TRY(engine_finish(e, err));
        engine_accept(e, NULL);
        feed_step done = feed_step_at(e, chunk, finished);
        for (size_t i = done.first_output; handler && i < done.end; i++)
            if (!handler(user, i, engine_logits(e, i - done.first_output)))
                return FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "cancelled");
        finished = done.end;
    }
    return KEEL_OK;
}

keel_status engine_feed(engine *e, const engine_chunk *chunk, logits_handler *handler, void *user,
                        keel_error *err) {
    if (e->in_flight) return refuse_unaccepted(err);
    TRY(engine_check_chunk(e, chunk, err));
    keel_status status = feed(e, chunk, handler, user, err);
    engine_abandon(e);
    keel_status drained = engine_drain_gpus(e, status == KEEL_OK ? err : &(keel_error){0});
    return status == KEEL_OK ? drained : status;
}

/* Pipelines */

void engine_set_link(engine *e, stage_link earlier) {
    e->earlier = earlier;
    e->limits.stages = earlier.stages + 1;
}

const forward_shape *engine_shape(const engine *e) {
    return &e->print.shape;
}

typedef struct {
    engine *e;
    slice *next;
} relaying;

static keel_status run_and_pass_on(void *user, keel_error *err) {
    const relaying *job = user;
    engine *e = job->e;
    executable *exe;
    float *hidden;
    TRY(run_staged(e, &exe, err));
    *job->next = message_write(&e->message, &e->inputs, &e->pictures, &hidden);
    return executable_read(exe, e->print.pass.logits, 0, e->inputs.tokens, hidden, err);
}

keel_status engine_relay(engine *e, slice message, slice *next, keel_error *err) {
    TRY(take_message(e, message, err));
    return gguf_use(model_file(e->m), run_and_pass_on, &(relaying){.e = e, .next = next}, err);
}

/* Drafts */

typedef struct {
    engine *e;
    guess *guesses;
    size_t count, rounds;
} guessing;

static keel_status run_mtp_rounds(void *user, keel_error *err) {
    const guessing *job = user;
    engine *e = job->e;
    for (size_t round = 0; round < job->rounds; round++)
        TRY(mtp_round(&e->mtp, &e->inputs, &e->kv, job->guesses, job->count,
                      e->drafts.least_probability, bucket_for(e, job->count), e->logits, err));
    return KEEL_OK;
}

keel_status engine_guess(engine *e, guess *guesses, size_t count, double *catch_up_seconds,
                         keel_error *err) {
    *catch_up_seconds = 0;
    TRY(engine_drain_gpus(e, err));
    if (e->device_failed) return engine_health(e, err);
    if (e->draft_engine)
        return draft_model_guess(e->draft_engine, guesses, count, e->limits.vocab_size,
                                 e->drafts.least_probability, catch_up_seconds, err);
    guessing job = {e, guesses, count, 0};
    for (const guess *g = guesses; g < guesses + count; g++) {
        kv_reserve(&e->kv, g->sequence, NULL, g->most);
        job.rounds = MAX(job.rounds, g->most);
    }
    keel_status status = gguf_use(model_file(e->m), run_mtp_rounds, &job, err);
    note_failure(e, status, err);
    for (size_t i = 0; i < count; i++) kv_accept(&e->kv, guesses[i].sequence, 0);
    return status;
}
