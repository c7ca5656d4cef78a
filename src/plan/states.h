/* A graph's states on a device, shared by all the graph's plans. */
#pragma once

#include "backend/backend.h"

/* Read-only to its users. It borrows the device and the graph. */
typedef struct {
    device *dev;
    const graph *graph;
    device_buffer *buffer;
    device_memory *memory; /* one for each value, set for states */
} state_set;

/* The device memory that states_create takes. */
size_t states_bytes(const graph *g);

/* The states start as zero. */
keel_status states_create(device *dev, const graph *g, state_set **states, keel_error *err);
void states_free(state_set *states);
