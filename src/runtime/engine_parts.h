/* The inside of an engine, for engine.c, engine_load.c and engine_steps.c. */
#pragma once

#include <stdatomic.h>

#include "runtime/cache_store.h"
#include "runtime/mtp_backlog.h"
#include "runtime/pipeline.h"
#include "runtime/step_message.h"
#include "runtime/streaming.h"

/* A step, from its start until it is accepted. */
typedef struct {
    engine_chunk chunks[MAX_SEQUENCES]; /* that have pages reserved */
    uint64_t restarts[MAX_SEQUENCES];   /* of their sequences, when it started */
    size_t count;
    bool is_sure;     /* see engine_start */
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
    mtp_backlog backlog;       /* likewise, while steps flow */
    engine *draft_engine;      /* for DRAFT_MODEL */
    keel_error device_failure; /* written once, before the flag is set */
    atomic_bool device_failed;
};

keel_status engine_check_chunk(const engine *e, const engine_chunk *chunk, keel_error *err);
keel_status engine_check_step(const engine *e, const engine_chunk *chunks, size_t count,
                              keel_error *err);

keel_status engine_drain_gpus(engine *e, keel_error *err);
