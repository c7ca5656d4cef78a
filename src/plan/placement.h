/* Which device holds each value of a graph. A node runs where its result lies. */
#pragma once

#include "backend/backend.h"

/* Device 0 is the host: it runs what another device cannot. */
enum { HOST = 0, MAX_PLACES = 17 };

typedef struct {
    uint8_t device;
    value_id origin; /* the value of the source graph that this is, or stands in for */
} value_site;

/* It borrows all that it points to. */
typedef struct {
    const graph *source;
    /* The source's values under the same ids, then their stand-ins on other devices; and the
     * source's nodes in order, with copies among them. */
    const graph *graph;
    device *devices[MAX_PLACES]; /* NULL for one that has no work */
    const value_site *sites;     /* by value; NULL if all are on device 0 */
    size_t *culprit;             /* if not NULL, set to the device whose call last failed */
} placement;

static inline placement placement_on(device *dev, const graph *g) {
    return (placement){.source = g, .graph = g, .devices = {dev}};
}

static inline size_t place_of(const placement *where, value_id id) {
    return where->sites ? where->sites[id].device : 0;
}

static inline size_t place_of_node(const placement *where, size_t node) {
    return place_of(where, where->graph->nodes[node].result);
}

/* Whether a node starts a copy, or a run of nodes that one submit can take. */
static inline bool starts_leg(const placement *where, size_t node) {
    const graph_node *nodes = where->graph->nodes;
    return node == 0 || nodes[node].op == OP_COPY || nodes[node - 1].op == OP_COPY ||
           place_of_node(where, node) != place_of_node(where, node - 1);
}

/* Passes on the status of a call to device `place`. */
keel_status placement_blame(const placement *where, size_t place, keel_status status);

/* A buffer on each device that has work. */
typedef struct {
    device_buffer *on[MAX_PLACES];
} buffer_set;

/* `sizes` has an entry for each place. Release the set even after a failure. */
keel_status buffers_allocate(const placement *where, const size_t *sizes, buffer_set *buffers,
                             keel_error *err);
void buffers_release(const placement *where, buffer_set *buffers);
