/* The memory that one layout takes, counted from the plans that an engine would make. */
#pragma once

#include "runtime/memory.h"

typedef struct {
    const model *m;
    const device_set *devices;
    const engine_options *options;
} workload;

typedef struct {
    memory_choice choice;
    uint64_t in_place;    /* of the CPU's weights: bytes that are read in the file's mapping */
    uint64_t experts;     /* and bytes of experts, wherever they are read */
    size_t expert_layers; /* up to the last that has experts */
} tally;

keel_status tally_layout(const workload *work, engine_layout layout, tally *counted,
                         keel_error *err);

/* The same, with the share that search_layers finds in `rooms`, unless that is NULL. */
keel_status tally_search(const workload *work, engine_layout layout, const offload_options *asked,
                         fit_problem *rooms, tally *counted, keel_error *err);
