#include "server/service.h"

#include "base/alloc.h"

static keel_status prepare(service *v, bool to_load, keel_error *err) {
    TRY(v->source->open(v->source->user, v->name, to_load, &v->served, err));
    TRY(infill_find_tokens(v->served.file, v->served.vocab, &v->infill, err));
    v->generator.vocab = v->served.vocab;
    v->generator.eyes = v->served.eyes;
    return generator_share(&v->generator, v->served.chat, err);
}

keel_status service_open(const model_source *source, const char *name, bool to_load,
                         service **opened, keel_error *err) {
    service *v = NEW(service);
    if (!v) return FAIL_MEMORY(err, "the model");
    *v = (service){.source = source, .name = name};
    keel_status status = prepare(v, to_load, err);
    if (status == KEEL_OK)
        *opened = v;
    else
        service_close(v);
    return status;
}

keel_status service_start(service *v, keel_error *err) {
    TRY(v->source->load(v->source->user, &v->served, err));
    if (v->served.embedder) return KEEL_OK;
    return worker_start(v->served.engine, v->served.queue_limit, &v->worker, err);
}

void service_close(service *v) {
    if (!v) return;
    worker_stop(v->worker);
    generator_close(&v->generator);
    v->source->close(v->source->user, &v->served);
    mem_free(v);
}

engine_limits service_limits(const service *v) {
    if (v->worker) return *engine_describe(v->served.engine);
    return (engine_limits){.context = embedder_describe(v->served.embedder)->longest};
}

void service_halt(service *v, const keel_error *reason) {
    if (v->worker)
        worker_halt(v->worker, reason);
    else
        embedder_halt(v->served.embedder, reason);
}

keel_status service_health(service *v, keel_error *err) {
    return v->worker ? worker_health(v->worker, err) : embedder_health(v->served.embedder, err);
}

worker_figures service_measure(service *v) {
    if (v->worker) return worker_measure(v->worker);
    embedder_figures f = embedder_measure(v->served.embedder);
    return (worker_figures){.running = f.runs,
                            .steps = f.batches,
                            .step_requests = f.inputs,
                            .prompt_tokens = f.tokens,
                            .prompt_seconds = f.seconds};
}

const char *service_capability(const service *v) {
    if (!v->served.embedder) return "completion";
    return embedder_describe(v->served.embedder)->pooling == POOLING_RANK ? "rerank" : "embedding";
}

bool service_has_tools(const service *v) {
    return v->generator.format && reply_format_name(v->generator.format);
}
