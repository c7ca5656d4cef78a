#include "api/context.h"

#include "api/boundary.h"
#include "base/alloc.h"
#include "os/pool.h"

static keel_status convert_options(const keel_context_options *given, engine_options *wanted,
                                   keel_error *err) {
    *wanted = engine_defaults();
    wanted->context = given->context;
    if (given->batch) wanted->batch = given->batch;
    if (given->sequences) wanted->sequences = given->sequences;
    if (given->gpu_layers) wanted->offload.layers = MIN(given->gpu_layers, LAYERS_ALL);
    wanted->offload.cpu_experts = MIN(given->cpu_expert_layers, LAYERS_ALL);
    wanted->offload.require_gpu = given->require_gpu;
    wanted->many_logits = given->many_logits;
    wanted->progress = (progress_handler){given->progress, given->progress_user};
    TRY(draft_kinds_named(given->draft_types ? given->draft_types : "auto", &wanted->draft.kinds,
                          err));
    if (given->key_type) TRY(kv_type_named(given->key_type, &wanted->key_type, err));
    if (given->value_type) TRY(kv_type_named(given->value_type, &wanted->value_type, err));
    if (given->threads <= POOL_MAX_THREADS) return KEEL_OK;
    error_set(err, KEEL_ERROR_LIMIT, "", "the number of threads cannot be %zu", given->threads);
    error_remedy(err, "choose a number from 1 to %d", POOL_MAX_THREADS);
    return KEEL_ERROR_LIMIT;
}

static keel_status load(keel_context *c, const keel_context_options *options, keel_error *err) {
    const model *network = c->source->network;
    engine_options wanted;
    TRY(convert_options(options, &wanted, err));
    wanted.draft.m = c->source->draft.m;
    TRY(engine_options_check(&wanted, model_describe(network), err));
    vision_options sizes = {.max_tokens = MIN(options->picture_tokens, MAX_PICTURE_TOKENS)};
    if (!options->projector || options->projector[0])
        TRY(vision_open(network, options->projector, sizes, &c->generator.eyes, err));
    device_request request = {.names = options->devices,
                              .require_gpu = options->require_gpu,
                              .threads = (int)options->threads,
                              .helper = options->helper,
                              .progress = wanted.progress};
    TRY(devices_open(&request, &c->devices, err));
    if (c->generator.eyes) TRY(vision_load(c->generator.eyes, &c->devices, &wanted, err));
    TRY(engine_create(network, &c->devices, &wanted, &c->e, err));
    const engine_limits *limits = engine_describe(c->e);
    c->names = name_devices(&c->devices, c->e);
    c->info = (keel_context_info){.devices = c->names.text,
                                  .context = limits->context,
                                  .batch = limits->batch,
                                  .sequences = limits->sequences,
                                  .gpu_layers = offload_layers(engine_offload(c->e))};
    return batcher_create(c->e, &c->queue, err);
}

keel_status keel_context_create(const keel_model *m, const keel_context_options *options,
                                keel_context **context, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(context, err);
    *context = NULL;
    REQUIRE(m, err);
    keel_context_options own;
    TRY(COPY_SIZED(keel_context_options, &own, options, progress_user, err));
    keel_context *made = NEW(keel_context);
    if (!made) return FAIL_MEMORY(err, "the context");
    made->source = model_hold(m);
    made->generator.vocab = m->vocab;
    keel_status status = load(made, &own, err);
    if (status == KEEL_OK)
        *context = made;
    else
        keel_context_free(made);
    return status;
}

void keel_context_free(keel_context *context) {
    if (!context) return;
    context_end_streams(context);
    batcher_free(context->queue);
    generator_close(&context->generator);
    token_list_free(&context->scored);
    engine_free(context->e);
    vision_close(context->generator.eyes);
    devices_close(&context->devices);
    keel_model_free(context->source);
    mem_free(context);
}

const keel_context_info *keel_context_describe(const keel_context *context) {
    return context ? &context->info : NULL;
}

void keel_interrupt(keel_context *context) {
    if (context) atomic_store(&context->interrupted, true);
}

keel_status context_check_interrupt(keel_context *context, keel_error *err) {
    if (!atomic_exchange(&context->interrupted, false)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_CANCELLED, "call it again to go on", "the call was interrupted");
}
