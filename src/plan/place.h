/* Spreads a graph over devices. Weights and states go where their nodes run. A weight or an input
 * that several devices read gets a stand-in on each, and any other value crosses by OP_COPY. */
#pragma once

#include "plan/placement.h"

/* It borrows the source graph and the devices. */
typedef struct {
    placement where;
    size_t unsupported;       /* nodes that went to the host because their device cannot run them */
    size_t first_unsupported; /* in the source graph */
    size_t refused_by;        /* the place that could not run that one */
    graph made;
    value_site *sites;
    size_t culprit; /* HOST until a device fails */
} placed_graph;

/* `wanted` gives each node a place in `devices`, which has MAX_PLACES entries. Nodes that share a
 * state all go to the first of their places. */
keel_status place_graph(const graph *source, device *const *devices, const uint8_t *wanted,
                        placed_graph **placed, keel_error *err);
void placed_graph_free(placed_graph *placed); /* NULL does nothing */
