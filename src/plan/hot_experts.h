/* A cache of the host's most used experts, in slots of the GPUs' spare memory.
 *
 * A use is one token's choice of one expert. For each layer with slots, a graph apart from the
 * model's computes an expert's FFN for each use, twice over: on the GPU for the hits, and on the
 * host for the misses. plan/hot_plan.h runs both at once, in place of the layer's own experts. */
#pragma once

#include "plan/hot_slots.h"
#include "plan/place.h"
#include "plan/weights.h"

/* Each side has a symbol of the same number, for its rows. */
enum { HITS, MISSES, SIDES };

/* Values of the cache's graph, with a row for each use. */
typedef struct {
    value_id x, y;
    value_id slots;   /* the matrix of each stack; for a miss, that is the expert */
    value_id experts; /* NO_VALUE unless there are biases or scales */
} hot_side;

typedef struct {
    /* In the resident graph: its nodes, of which the last is the weighted sum, and their inputs. */
    size_t first_node, node_count;
    value_id x, ids;
    size_t place;
    hot_side sides[SIDES];
    value_id first_weight, end_weight; /* the GPU's stacks are among these */
    hot_slots slots;
} hot_layer;

typedef struct hot_experts {
    hot_layer *layers;
    size_t layer_count;
    graph *source; /* for each layer, the nodes of its hits and then those of its misses */
    placed_graph *placed;
    weight_set *weights;
    const void **matrices; /* room for one stack's addresses */
    size_t credit;         /* uses since a slot was last refilled */
    uint64_t uses, hits;   /* since the last report */
} hot_experts;

/* Sets resident->hot, before that is reserved, unless no layer can have slots. For each layer
 * number, `homes` has a place in `devices`. `slots` has each place's slots for one layer. */
keel_status weights_add_hot(weight_set *resident, device *const *devices, const uint8_t *homes,
                            const size_t *slots, keel_error *err);
void hot_free(hot_experts *hot); /* NULL does nothing */

/* Of the layers whose slots are on a device. */
typedef struct {
    size_t layers, slots, experts; /* the last two are the most in a layer */
    uint64_t slot_bytes;           /* of one slot in each layer */
} hot_summary;

hot_summary hot_summarize(const hot_experts *hot, size_t place); /* `hot` may be NULL */

/* Loads the first experts of each layer. */
keel_status hot_load(hot_experts *hot, const weight_source *sources, keel_error *err);

/* Refills one of the layer's slots, if one is due. Its device is idle. */
keel_status hot_refill(hot_experts *hot, hot_layer *layer, keel_error *err);

/* Logs the hit rate since the last report, if there were any uses. `hot` may be NULL. */
void hot_report(hot_experts *hot);
