/* The contract's query_weight and load_weight, for the CPU. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/packed.h"
#include "os/pool.h"

weight_layout cpu_query_weight(device *dev, const graph_value *weight, weight_usage usage);
keel_status cpu_load_weight(device *dev, const weight_source *source, weight_layout layout,
                            device_memory to, keel_error *err);

/* Packs all the source's matrices, and lets the file's pages go. False if one is not finite. */
bool pack_weight(const weight_source *source, const packed_shape *shape, thread_pool *pool,
                 uint8_t *packed);
