/* A graph's weights on a device, shared by all the graph's plans. */
#pragma once

#include "backend/backend.h"
#include "base/log.h"

/* Read-only to its users. It borrows the device and the graph. */
typedef struct {
    device *dev;
    const graph *graph;
    weight_layout *layouts; /* one for each value, set for the weights that some node reads */
    size_t *offsets;        /* likewise: where each lies in the buffer */
    size_t bytes;           /* the device memory that loading takes */
    device_buffer *buffer;  /* NULL until loaded */
} weight_set;

/* Chooses the layouts and counts the bytes. It takes no device memory. See weight_usage for
 * `prefer_file`. */
keel_status weights_create(device *dev, const graph *g, bool prefer_file, weight_set **weights,
                           keel_error *err);

/* Call it once. `sources` is indexed by each weight's `source`; the array need not outlive the
 * call, but the bytes outlive the set. A failure or a cancel leaves the set unloaded. */
keel_status weights_load(weight_set *weights, const weight_source *sources,
                         progress_handler progress, keel_error *err);

void weights_free(weight_set *weights);
