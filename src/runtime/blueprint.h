/* The sizes of an engine, and its graph on its devices: all that is needed to count its memory, or
 * to make it. */
#pragma once

#include "runtime/placer.h"

enum { MAX_BUCKETS = 3 };

/* What is settled against the free memory. */
typedef struct {
    size_t context;
    offload share;
    bool from_file;       /* the CPU's weights do not fit beside the rest, and are read from disk */
    uint64_t weight_room; /* except for so many bytes of them */
    uint64_t streamed_bytes; /* for each large step; see runtime/streaming.h */
} engine_layout;

static inline uint64_t weight_room_of(const engine_layout *layout) {
    return layout->from_file ? layout->weight_room : AMPLE_ROOM;
}

typedef struct {
    forward_shape shape;
    size_t longest_draft;
    forward_pass pass;
    placed_network on;
    plan_options buckets[MAX_BUCKETS]; /* by rising number of tokens, up to the shape's */
    size_t bucket_count;
} blueprint;

/* The layout's context stands in for the one in `options`. A failure leaves nothing to free. */
keel_status blueprint_create(const model *m, const device_set *devices,
                             const engine_options *options, const engine_layout *layout,
                             blueprint *made, keel_error *err);

/* The same, but not placed. */
keel_status blueprint_build(const model *m, const engine_options *options, size_t context,
                            blueprint *made, keel_error *err);
void blueprint_free(blueprint *print);

/* Whether a node of the pass fills a cache; if so, which state, and of which pool. */
bool cache_written_by(const forward_pass *pass, const graph_node *node, value_id *state,
                      pool_kind *pool);

/* The memory that one snapshot takes, on all devices together. */
uint64_t snapshot_bytes(const forward_pass *pass, size_t window);
