/* What the files behind network.h share. */
#pragma once

#include "music/network.h"
#include "plan/executable.h"
#include "plan/place.h"

typedef struct {
    value_id value;
    const void *data; /* in the file, or else `floats` */
    float *floats;    /* a constant's for good; a computed weight's while a device needs them */
    weight_maker *make;
    void *recipe;
} network_weight;

typedef struct network_parts {
    network_weight *sources; /* indexed by each weight's `source` */
    size_t source_count, source_capacity;
    plan_options plan;
    graph *graph;

    placed_graph *placed; /* NULL for the CPU alone */
    device *cpu;          /* NULL until it is placed */

    weight_set *weights;
    state_set *states;
    executable *exe; /* NULL unless it is loaded */
    symbol_sizes sizes;
} network_parts;

/* The weights as they are placed, counted but not loaded. */
keel_status network_count_weights(const network_parts *parts, weight_set **weights,
                                  keel_error *err);
