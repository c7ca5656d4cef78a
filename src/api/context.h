#pragma once

#include "api/model.h"
#include "generate/plan.h"
#include "runtime/batcher.h"
#include "runtime/device_names.h"

typedef struct stream stream;

struct keel_context {
    keel_model *source;
    device_set devices;
    engine *e;
    device_names names;
    keel_context_info info;
    atomic_bool interrupted;

    /* generate.c */
    batcher *queue;
    generator generator;
    stream *streams; /* the requests whose last event has not been taken */
    stream *ended;   /* kept, since `event` may point into it */
    const token_event *untaken;
    size_t untaken_count;
    keel_event event;
    keel_error event_error;

    /* logits.c */
    token_list scored; /* what sequence 0 holds, while no request is queued */
};

/* KEEL_ERROR_CANCELLED, if keel_interrupt was called since the last check. */
keel_status context_check_interrupt(keel_context *context, keel_error *err);

/* Gives sequence 0 back to the queue. */
void context_forget_scored(keel_context *context);

void context_end_streams(keel_context *context);
