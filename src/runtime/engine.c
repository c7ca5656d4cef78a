#include "runtime/engine.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "quant/half.h"
#include "runtime/cache_store.h"
#include "runtime/choice_report.h"
#include "runtime/draft_model.h"
#include "runtime/mtp.h"
#include "runtime/network_weights.h"
#include "runtime/pipeline.h"
#include "runtime/step_message.h"
#include "runtime/streaming.h"

_Static_assert((int)POOL_COUNT <= MAX_POOLS, "the cache can hold every pool of a model");

/* A step, from its start until it is accepted. */
typedef struct {
    engine_chunk chunks[MAX_SEQUENCES]; /* that have pages reserved */
    uint64_t restarts[MAX_SEQUENCES];   /* of their sequences, when it started */
    size_t count;
    bool is_in_cache; /* the cache has accepted it already */
} flight;

struct engine {
    const model *m;
    engine_limits limits;
    memory_choice choice;
    blueprint print;
    state_set *states;
    executable *buckets[MAX_BUCKETS];
    state_set *streaming_states;
    executable *streaming; /* like the last bucket; NULL unless experts are streamed */
    stream_costs stream_costs;
    executable *flowing; /* if its GPUs are still at work on steps that were accepted */
    kv_cache kv;
    flight flights[MAX_IN_FLIGHT]; /* a ring */
    size_t oldest, in_flight;
    stage_link earlier;   /* only for the last stage of a pipeline */
    step_message message; /* for any stage of one */
    step_inputs inputs;
    span_list spans[MAX_SEQUENCES];
    span_inputs pictures;
    bool is_replaying;
    const float *embeddings; /* a trunk's, or the stage before's, during a step */
    float *logits;
    size_t output_size;
    cache_store store;
    draft_options drafts;
    mtp_driver mtp;            /* for DRAFT_MTP */
    engine *draft_engine;      /* for DRAFT_MODEL */
    keel_error device_failure; /* written once, before the flag is set */
    atomic_bool device_failed;
};

/* Loading */

static keel_status allocate_on_host(engine *e, keel_error *err) {
    const engine_limits *limits = &e->limits;
    size_t window = model_describe(e->m)->window;
    bool ok = kv_init(&e->kv, &e->print.shape, &window, window ? 1 : 0);
    ok = ok && inputs_init(&e->inputs, model_describe(e->m), &e->print.shape);
    if (e->drafts.kinds & DRAFT_MTP) ok = ok && mtp_init(&e->mtp, model_describe(e->m), &e->print);
    ok = ok && span_inputs_init(&e->pictures, model_describe(e->m), &e->print.shape);
    if (e->print.shape.stage.before || e->print.shape.stage.after)
        ok = ok && message_init(&e->message, model_describe(e->m), &e->print.shape, &e->print.pass);
    e->output_size = output_size(model_describe(e->m));
    e->logits = NEW_ARRAY(float, limits->outputs * e->output_size);
    return ok && e->logits ? KEEL_OK : FAIL_MEMORY(err, "the page tables and logits");
}

static keel_status check_gpu_has_work(const workload *work, const placed_network *on,
                                      keel_error *err) {
    if (on->placed) report_unsupported(work->devices, on->placed);
    if (placer_uses_gpu(on) || !gpu_is_required(work->devices, work->options)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use --device cpu, or another file of the model",
                "a GPU was asked for, but none can run any part of this model");
}

static keel_status reserve_streaming(engine *e, keel_error *err) {
    const blueprint *print = &e->print;
    const weight_set *weights = print->on.weights->streaming;
    if (!weights) return KEEL_OK;
    TRY(states_share(e->states, &weights->where, &e->streaming_states, err));
    return executable_reserve(weights, e->streaming_states,
                              &print->buckets[print->bucket_count - 1], &e->streaming, err);
}

/* All device memory is taken before the slow part, which is loading the weights. */
static keel_status load(engine *e, const workload *work, keel_error *err) {
    blueprint *print = &e->print;
    TRY(blueprint_create(e->m, work->devices, work->options, &e->choice.layout, print, err));
    TRY(check_gpu_has_work(work, &print->on, err));
    e->limits = (engine_limits){.context = e->choice.layout.context,
                                .batch = print->shape.tokens,
                                .sequences = print->shape.sequences,
                                .outputs = print->shape.outputs,
                                .draft = print->longest_draft,
                                .stages = 1,
                                .has_whole_spans = print->pass.pictures.sights != NO_VALUE,
                                .vocab_size = model_describe(e->m)->vocab_size};
    e->drafts = work->options->draft;
    e->drafts.kinds =
        print->longest_draft ? usable_draft_kinds(&e->drafts, model_describe(e->m)) : 0;
    e->drafts.least = MIN(e->drafts.least, print->longest_draft);
    if (!work->options->quiet) report_drafts(work, e->drafts.kinds, print->longest_draft);
    if (print->shape.snapshots && !work->options->quiet) report_snapshots(e->m, print);
    TRY(allocate_on_host(e, err));
    weights_offer offer = work->options->offer;
    if (offer.make) offer.make(offer.user, print->pass.net, print->on.weights);
    TRY(weights_reserve(print->on.weights, err));
    TRY(states_create_placed(&print->on.weights->where, &e->states, err));
    for (size_t i = 0; i < print->bucket_count; i++)
        TRY(executable_reserve(print->on.weights, e->states, &print->buckets[i], &e->buckets[i],
                               err));
    TRY(reserve_streaming(e, err));
    TRY(network_load_weights(print->pass.net, print->on.weights, work->options->progress, err));
    for (size_t i = 0; i < print->bucket_count; i++) TRY(executable_compile(e->buckets[i], err));
    if (e->streaming) TRY(executable_compile(e->streaming, err));
    return KEEL_OK;
}

/* If a GPU runs out of memory and keel may give it less, its cap is lowered and `again` is set. */
static keel_status try_layout(const workload *work, uint64_t *caps, bool *again, engine **created,
                              keel_error *err) {
    *again = false;
    memory_choice choice;
    TRY(memory_choose(work->m, work->devices, work->options, caps, &choice, err));
    if (!work->options->quiet) report_choice(work, &choice);
    engine *e = NEW(engine);
    if (!e) return FAIL_MEMORY(err, "the engine");
    e->m = work->m;
    e->choice = choice;
    keel_status status = load(e, work, err);
    size_t full =
        status == KEEL_ERROR_MEMORY && e->print.on.placed ? e->print.on.placed->culprit : HOST;
    if (full != HOST) {
        const device_info *info = &device_at(work->devices, full)->info;
        error_prefix(err, "%s said that %s was free, but could not hold %s", info->name,
                     format_size(info->free_bytes).text, format_needs(&choice.on[full]).text);
        error_remedy(err, "lower -ngl or -c, or leave -ngl out, and keel will place what fits");
        uint64_t total = memory_total(&choice.on[full]), cached = choice.hot_bytes[full];
        caps[full] = cached ? total - ceil_div(cached, 4) : total / 4 * 3;
        *again = cached || work->options->offload.layers == LAYERS_AUTO;
    }
    if (status == KEEL_OK)
        *created = e;
    else
        engine_free(e);
    return status;
}

typedef struct {
    workload work;
    engine *made;
} creation;

static keel_status create(void *user, keel_error *err) {
    creation *job = user;
    uint64_t caps[MAX_PLACES];
    for (size_t place = 0; place < MAX_PLACES; place++) caps[place] = UINT64_MAX;
    for (;;) {
        bool again;
        keel_status status = try_layout(&job->work, caps, &again, &job->made, err);
        if (!again) return status;
        log_line(LOG_WARNING, "%s; trying again with less there", err->cause);
    }
}

static keel_status create_alone(const model *m, const device_set *devices,
                                const engine_options *options, engine **created, keel_error *err) {
    creation job = {.work = {m, devices, options}};
    keel_status status = gguf_use(model_file(m), create, &job, err);
    if (status != KEEL_OK) engine_free(job.made);
    *created = status == KEEL_OK ? job.made : NULL;
    return status;
}

/* A draft model is loaded first, and the model gets the memory that is left. */
keel_status engine_create(const model *m, const device_set *devices, const engine_options *options,
                          engine **created, keel_error *err) {
    if (!(usable_draft_kinds(&options->draft, model_describe(m)) & DRAFT_MODEL))
        return create_alone(m, devices, options, created, err);
    *created = NULL;
    engine *small;
    engine_options own = draft_model_options(m, options), rest = *options;
    TRY(engine_options_check(options, model_describe(m), err));
    keel_status status = create_alone(options->draft.m, devices, &own, &small, err);
    if (status != KEEL_OK) {
        error_prefix(err, "the draft model");
        return status;
    }
    for (size_t place = 0; place <= devices->gpu_count; place++)
        rest.set_aside[place] += memory_total(&small->choice.on[place]);
    status = create_alone(m, devices, &rest, created, err);
    if (status != KEEL_OK) {
        engine_free(small);
        return status;
    }
    (*created)->draft_engine = small;
    for (size_t place = 0; place <= devices->gpu_count; place++) {
        uint64_t bytes = memory_total(&small->choice.on[place]);
        (*created)->choice.on[place].buffers += bytes;
        (*created)->choice.needs.buffers += bytes;
    }
    return KEEL_OK;
}

void engine_free(engine *e) {
    if (!e) return;
    if (e->earlier.close) e->earlier.close(e->earlier.user);
    message_free(&e->message);
    engine_log_expert_hits(e);
    engine_free(e->draft_engine);
    mtp_free(&e->mtp);
    for (size_t i = 0; i < MAX_BUCKETS; i++) executable_free(e->buckets[i]);
    executable_free(e->streaming);
    states_free(e->streaming_states);
    states_free(e->states);
    blueprint_free(&e->print);
    kv_free(&e->kv);
    inputs_free(&e->inputs);
    span_inputs_free(&e->pictures);
    mem_free(e->logits);
    mem_free(e);
}

const engine_limits *engine_describe(const engine *e) {
    return &e->limits;
}

const draft_options *engine_drafts(const engine *e) {
    return &e->drafts;
}

const memory_choice *engine_memory(const engine *e) {
    return &e->choice;
}

void engine_log_expert_hits(engine *e) {
    if (e->print.on.weights) hot_report(e->print.on.weights->hot);
}

const offload *engine_offload(const engine *e) {
    return &e->choice.layout.share;
}

const keel_error *engine_device_failure(const engine *e) {
    return e->device_failed ? &e->device_failure : NULL;
}

keel_status engine_health(const engine *e, keel_error *err) {
    if (e->device_failed) return (*err = e->device_failure).status;
    return gguf_check_unchanged(model_file(e->m), err);
}

/* Checks */

keel_status engine_check_length(size_t count, size_t context, keel_error *err) {
    if (count <= context) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "shorten it, or raise the context with -c",
                "the prompt has %zu tokens, but the context holds %zu", count, context);
}

static keel_status check_tokens(const engine *e, size_t before, const token_id *tokens,
                                size_t count, span_list spans, keel_error *err) {
    if (count == 0)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give at least one token", "the prompt is empty");
    size_t total;
    if (!checked_add(before, count, &total)) total = SIZE_MAX;
    TRY(engine_check_length(total, e->limits.context, err));
    for (size_t i = 0; i < count && !e->embeddings; i++)
        if ((size_t)tokens[i] >= e->limits.vocab_size && !span_at(spans, before + i))
            return FAIL(err, KEEL_ERROR_ARGUMENT, "use ids from this model's own tokenizer",
                        "token id %d is not in the vocabulary, which runs from 0 to %zu", tokens[i],
                        e->limits.vocab_size - 1);
    return KEEL_OK;
}

keel_status engine_check_prompt(const engine *e, const token_id *tokens, size_t count,
                                keel_error *err) {
    return check_tokens(e, 0, tokens, count, (span_list){0}, err);
}

keel_status engine_check_spans(const engine *e, const token_id *tokens, size_t count,
                               span_list spans, keel_error *err) {
    for (size_t i = 0; i < spans.count; i++)
        if (spans.items[i].count > e->print.shape.picture_tokens)
            return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                        "the engine was not made for a picture of %zu tokens",
                        spans.items[i].count);
    return check_tokens(e, 0, tokens, count, spans, err);
}

static keel_status check_chunk(const engine *e, const engine_chunk *chunk, keel_error *err) {
    if (chunk->sequence >= e->limits.sequences)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "create the engine with more sequences",
                    "there is no sequence %zu: the engine has %zu", chunk->sequence,
                    e->limits.sequences);
    if (chunk->outputs > chunk->count)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ask for at most one row of logits for each token",
                    "%zu rows of logits were asked of %zu tokens", chunk->outputs, chunk->count);
    size_t before = engine_length(e, chunk->sequence);
    span_list spans = e->spans[chunk->sequence];
    const embedded_span *cut = span_at(spans, before + chunk->count);
    if (e->limits.has_whole_spans && cut && cut->first < before + chunk->count)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "a step ends inside a picture");
    return check_tokens(e, before, chunk->tokens, chunk->count, spans, err);
}

static keel_status check_step(const engine *e, const engine_chunk *chunks, size_t count,
                              keel_error *err) {
    bool seen[MAX_SEQUENCES] = {0};
    size_t tokens = 0, outputs = 0, pages = 0;
    for (const engine_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        TRY(check_chunk(e, chunk, err));
        if (seen[chunk->sequence])
            return FAIL(err, KEEL_ERROR_ARGUMENT, "join them into one chunk",
                        "sequence %zu has two chunks in one step", chunk->sequence);
        if (e->kv.sequences[chunk->sequence].reserved)
            return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                        "sequence %zu has a step that is not accepted", chunk->sequence);
        seen[chunk->sequence] = true;
        tokens += chunk->count;
        outputs += chunk->outputs;
        pages += engine_pages_needed(e, chunk->sequence, chunk->count);
    }
    if (tokens > e->limits.batch || outputs > e->limits.outputs)
        return FAIL(err, KEEL_ERROR_LIMIT, "split it into smaller steps",
                    "a step has %zu tokens and %zu rows of logits, and the limits are %zu and %zu",
                    tokens, outputs, e->limits.batch, e->limits.outputs);
    if (pages > engine_free_pages(e))
        return FAIL(err, KEEL_ERROR_LIMIT, "clear a sequence, or raise the context with -c",
                    "the sequences together are longer than the context of %zu tokens",
                    e->limits.context);
    return KEEL_OK;
}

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

/* Steps */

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

static keel_status drain_gpus(engine *e, keel_error *err) {
    if (!e->flowing) return KEEL_OK;
    keel_status status = gguf_use(model_file(e->m), finish_flowing, e, err);
    note_failure(e, status, err);
    e->flowing = NULL;
    return status;
}

/* Whether nothing reads what a step makes until a later step has run. */
static bool may_flow(const engine *e, const executable *exe) {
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
    if (exe != e->flowing) TRY(drain_gpus(e, err));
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
        if (e->spans[chunk->sequence].count) TRY(drain_gpus(e, err)); /* for the projector */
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
    TRY(check_step(e, chunks, count, err));
    TRY(stage_pictures(e, chunks, count, err));
    flight *f = &e->flights[(e->oldest + e->in_flight++) % MAX_IN_FLIGHT];
    f->count = count;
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
        if (kept && e->drafts.kinds & DRAFT_MTP) mtp_accept(&e->mtp, sequence, row + kept - 1);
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
    size_t end = MIN(chunk->count, MIN(start + e->limits.batch, first_output + e->limits.outputs));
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
    TRY(check_chunk(e, chunk, err));
    keel_status status = feed(e, chunk, handler, user, err);
    engine_abandon(e);
    keel_status drained = drain_gpus(e, status == KEEL_OK ? err : &(keel_error){0});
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

/* Sequences */

size_t engine_length(const engine *e, size_t sequence) {
    return e->kv.sequences[sequence].length;
}

void engine_clear(engine *e, size_t sequence) {
    drain_gpus(e, &(keel_error){0}); /* the next step gives any failure */
    kv_clear(&e->kv, sequence);
    if (e->drafts.kinds & DRAFT_MTP) mtp_forget(&e->mtp, sequence);
    if (e->draft_engine) engine_clear(e->draft_engine, sequence);
}

void engine_set_scope(engine *e, size_t sequence, uint32_t scope) {
    engine_clear(e, sequence);
    kv_set_scope(&e->kv, sequence, scope);
    if (e->draft_engine) engine_set_scope(e->draft_engine, sequence, scope);
    e->spans[sequence] = (span_list){0};
}

void engine_set_spans(engine *e, size_t sequence, span_list spans) {
    e->spans[sequence] = spans;
}

size_t engine_reuse(engine *e, size_t sequence, const token_id *tokens, size_t count) {
    engine_clear(e, sequence);
    count = MIN(count, e->limits.context);
    kv_reuse(&e->kv, sequence, tokens, count);
    if (e->store.restore) e->store.restore(e->store.user, sequence, tokens, count);
    return engine_length(e, sequence);
}

cache_view engine_cache(engine *e) {
    return (cache_view){e->m, &e->kv, &e->print.pass, e->states};
}

void engine_set_store(engine *e, cache_store store) {
    drain_gpus(e, &(keel_error){0});
    e->store = store;
}

void engine_mark(engine *e, size_t sequence, size_t length, snapshot_reason reason) {
    kv_mark(&e->kv, sequence, length, reason);
}

size_t engine_free_pages(const engine *e) {
    return kv_free_pages(&e->kv);
}

size_t engine_pages_needed(const engine *e, size_t sequence, size_t count) {
    return kv_pages_needed(&e->kv, sequence, count);
}
