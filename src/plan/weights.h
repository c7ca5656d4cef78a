/* A graph's weights on their devices, shared by all the graph's plans. */
#pragma once

#include "base/log.h"
#include "plan/placement.h"

typedef enum { WEIGHTS_COUNTED, WEIGHTS_RESERVED, WEIGHTS_LOADED } weights_stage;

/* How a weight of a streaming set gets to its device. With neither a twin nor a turn, it is loaded
 * once, as usual. */
typedef struct {
    value_id twin; /* the resident set's weight, whose memory it uses; or NO_VALUE */
    uint32_t turn; /* if not zero, it is loaded for each run, after those of earlier turns */
    weight_source source;
} weight_stream;

struct weight_set;

typedef struct {
    void (*call)(void *user, struct weight_set *weights);
    void *user;
} weights_call;

/* Read-only to its users, but for `last_call`. It borrows what the placement does. */
typedef struct weight_set {
    placement where;
    weight_layout *layouts;   /* one for each value, set for the weights that some node reads */
    size_t *offsets;          /* likewise: where each lies in its device's buffer */
    size_t bytes[MAX_PLACES]; /* the memory that loading takes on each device */
    uint64_t expert_bytes;    /* of device 0, in the file */
    buffer_set buffers;
    weights_stage stage;
    bool is_taken_over;     /* its buffers were filled for an earlier set */
    weights_call last_call; /* if it is set, weights_free calls it first */

    /* See plan/streaming.h. A set reserves, loads and frees its `streaming` set with itself. */
    struct weight_set *streaming;
    struct hot_experts *hot;           /* likewise, for the set of plan/hot_experts.h */
    const struct weight_set *resident; /* this and `streams` are NULL except in those two sets */
    weight_stream *streams;            /* one for each value */
} weight_set;

/* Chooses the layouts and counts the bytes. It takes no device memory. `prefer_file` is for device
 * 0; see weight_usage. The first is for a graph that is wholly on one device. */
keel_status weights_create(device *dev, const graph *g, bool prefer_file, weight_set **weights,
                           keel_error *err);
keel_status weights_create_placed(const placement *where, bool prefer_file, weight_set **weights,
                                  keel_error *err);

/* Between the two: device 0 takes at most `room` bytes more than it would with `prefer_file`. */
#define AMPLE_ROOM UINT64_MAX
keel_status weights_create_within(const placement *where, uint64_t room, weight_set **weights,
                                  keel_error *err);

/* Takes the device memory, if the set does not have it yet. */
keel_status weights_reserve(weight_set *weights, keel_error *err);

/* Call it once; it reserves too. `sources` is indexed by each weight's `source`; the array need not
 * outlive the call, but the bytes outlive the set. A failure or a cancel leaves the set unloaded.
 * A source with no data is passed over, for a set that was taken over. */
keel_status weights_load(weight_set *weights, const weight_source *sources,
                         progress_handler progress, keel_error *err);

keel_status weights_load_one(const weight_set *weights, value_id id, const weight_source *source,
                             keel_error *err);

static inline uint32_t weight_turn(const weight_set *weights, value_id id) {
    return weights->streams ? weights->streams[id].turn : 0;
}

/* Loads the weights of one turn, over those of earlier turns but the last. */
keel_status weights_load_turn(const weight_set *weights, uint32_t turn, keel_error *err);

/* Where a weight that some node reads lies, once the set is reserved. */
device_memory weight_memory(const weight_set *weights, value_id id);

/* For one who keeps weights loaded between networks. The first takes the buffers out of a set that
 * is about to be freed; false if it is not loaded, or cannot do without its other sets. The second
 * gives them to a new set with the same weights, layouts and places, which is then reserved. */
bool weights_give_up(weight_set *weights, buffer_set *buffers);
void weights_take_over(weight_set *weights, buffer_set *buffers);

void weights_free(weight_set *weights);
