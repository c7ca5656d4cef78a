/* The contract's query_weight and load_weight, for the CPU. */
#pragma once

#include "backend/backend.h"

weight_layout cpu_query_weight(device *dev, const graph_value *weight, weight_usage usage);
keel_status cpu_load_weight(device *dev, const weight_source *source, weight_layout layout,
                            device_memory to, keel_error *err);
