/* The parts of the contract that are the same for every back end whose memory is the host's. */
#pragma once

#include "backend/backend.h"

keel_status host_allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err);
void host_release(device *dev, device_buffer *buffer);
keel_status host_write(device *dev, const void *from, device_memory to, keel_error *err);
keel_status host_read(device *dev, device_memory from, void *to, keel_error *err);

/* For a back end whose submit does all the work. */
keel_status host_wait(device *dev, keel_error *err);

/* Loads LAYOUT_PLAIN. */
keel_status host_load_plain(const weight_source *source, device_memory to, keel_error *err);

/* The error for a weight that holds a NaN or an infinity. */
keel_status host_fail_not_finite(const weight_source *source, keel_error *err);

/* NULL where there is no buffer. */
uint8_t *host_address(device_memory memory);
uint8_t *host_value_address(const schedule *plan, value_id value);

/* Whether a recurrent node's runs and marks name only rows and slots that exist. */
bool host_runs_fit(const schedule *plan, const graph_node *node, const symbol_sizes *sizes);
