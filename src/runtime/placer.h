/* Puts any network's nodes and weights on devices, by their tags, and counts the memory that this
 * takes. layer_search.h chooses the share of layers to give it. */
#pragma once

#include "plan/executable.h"
#include "plan/place.h"
#include "runtime/fit.h"
#include "runtime/overrides.h"

/* The CPU is place HOST, and the GPUs follow it. */
static inline device *device_at(const device_set *devices, size_t place) {
    return place == HOST ? devices->cpu : devices->gpus[place - 1];
}

/* It borrows the network and the devices. */
typedef struct {
    const struct network *net;
    uint8_t *pins; /* by value of its graph: see overrides_match */
    override_outcome overridden;
    placed_graph *placed;    /* NULL for the CPU alone */
    placed_graph *streaming; /* NULL unless experts are streamed; see plan/streaming.h */
    weight_set *weights;     /* not loaded */
} placed_network;

/* The highest layer of any node. A share counts layers from 1, and takes layer 0 for the embedding.
 */
size_t placer_last_layer(const graph *g);

/* Past `weight_room` bytes, the CPU reads its weights in the file. It takes no memory of a device,
 * and a failure leaves nothing to free. */
keel_status placer_place(const struct network *net, const device_set *devices,
                         const offload_options *asked, const offload *share, uint64_t weight_room,
                         placed_network *made, keel_error *err);
void placed_network_free(placed_network *made);

/* Whether any GPU has a node to run. */
bool placer_uses_gpu(const placed_network *made);

typedef struct {
    size_t context;
    uint64_t weights, kv_cache, buffers; /* bytes */
} memory_needs;

static inline uint64_t memory_total(const memory_needs *needs) {
    return needs->weights + needs->kv_cache + needs->buffers;
}

/* What each of MAX_PLACES places needs to load it, and to hold all these plans at once. The
 * last is the largest, and streaming has one like it. */
keel_status placer_count(const placed_network *made, const plan_options *plans, size_t plan_count,
                         memory_needs *on, keel_error *err);

/* Of the CPU's weights: the bytes that are read in the file's mapping. */
uint64_t placer_bytes_in_place(const placed_network *made);
