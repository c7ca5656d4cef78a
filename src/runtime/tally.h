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
    uint64_t in_place; /* of the CPU's weights: bytes that are read in the file's mapping */
} tally;

keel_status tally_layout(const workload *work, engine_layout layout, tally *counted,
                         keel_error *err);

/* Fills in the problem's layers, embedding and buffers, as the first GPU would hold them, and what
 * is pinned. */
keel_status tally_layers(const workload *work, size_t context, fit_problem *problem,
                         keel_error *err);
