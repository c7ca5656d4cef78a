/* Creating and freeing an engine. */
#include "base/alloc.h"
#include "runtime/choice_report.h"
#include "runtime/draft_model.h"
#include "runtime/engine_parts.h"
#include "runtime/network_weights.h"

_Static_assert((int)POOL_COUNT <= MAX_POOLS, "the cache can hold every pool of a model");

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

static keel_status reserve_backlog(engine *e, keel_error *err) {
    executable *largest = e->buckets[e->print.bucket_count - 1];
    if (!(e->drafts.kinds & DRAFT_MTP) || !executable_is_pipelined(largest) ||
        backlog_init(&e->backlog, &e->mtp, model_describe(e->m), &e->print, &e->kv, largest))
        return KEEL_OK;
    return FAIL_MEMORY(err, "the MTP block's inputs");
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
    TRY(reserve_backlog(e, err));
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
    backlog_free(&e->backlog);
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
