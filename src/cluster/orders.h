/* How the ranks load a model. The leader gives every rank, itself included, three orders in turn,
 * and waits for all their reports on each: a survey, a trial of its share, and the load. */
#pragma once

#include "cli/load.h"
#include "cluster/link.h"
#include "cluster/shares.h"

/* The leader's settings, as far as all stages must have the same. A rank's own command line
 * chooses its file and its devices. */
typedef struct {
    size_t context, batch, sequences, snapshots, picture_tokens, longest_draft;
    tensor_type key_type, value_type;
    bool many_logits, in_step;
    stage_range stage;
    bool measures_speed;
    int64_t threads, gpu_layers, cpu_expert_layers; /* for bench, which varies them */
} order;

typedef struct {
    keel_error error;
    /* Of a survey */
    uint64_t model;
    rank_power power;
    size_t least_batch; /* as in stage_link */
    char devices[128];
    /* Of a trial: the largest context that fits, unless the order has one, and what that takes. */
    memory_needs needs;
    bool from_file;
    /* Of a load */
    uint64_t shape;
} report;

/* The part of `options` that an order carries, and back. */
order order_from(const engine_options *options);
void order_apply(const order *given, engine_options *options);

/* The model and the devices are open. A load sets loaded->engine. */
report carry_out(message_kind kind, const order *given, loaded_model *loaded,
                 engine_options options);

#define BYTES_OF(value) ((slice){.data = (const char *)&(value), .size = sizeof(value)})

/* Copies out a message that must be of this size. */
keel_status copy_message(const link_message *message, void *to, size_t size, keel_error *err);
