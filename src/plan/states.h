/* A graph's states on their devices, shared by all the graph's plans. */
#pragma once

#include "plan/placement.h"

/* Read-only to its users. It borrows what the placement does. */
typedef struct {
    placement where;
    buffer_set buffers;
    device_memory *memory; /* one for each value, set for states */
    bool borrows_buffers;
} state_set;

/* The memory that a value takes as a state, and that all of them take on one device. */
size_t state_bytes(const graph_value *value);
size_t states_bytes(const placement *where, size_t place);

/* The states start as zero. The first is for a graph that is wholly on one device. */
keel_status states_create(device *dev, const graph *g, state_set **states, keel_error *err);
keel_status states_create_placed(const placement *where, state_set **states, keel_error *err);

/* The same states, for another placement of their source graph. `first` outlives the set. */
keel_status states_share(const state_set *first, const placement *where, state_set **states,
                         keel_error *err);
void states_free(state_set *states);
