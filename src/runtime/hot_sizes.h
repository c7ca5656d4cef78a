/* Sizes the cache of experts (plan/hot_experts.h) to the GPUs' spare memory. */
#pragma once

#include "runtime/tally.h"

/* Counts `layout` with as many slots as keep each GPU within its entry of `rooms`, and within the
 * options' limit. A GPU gets none if only a few would fit. */
keel_status tally_with_hot_experts(const workload *work, engine_layout layout,
                                   const uint64_t *rooms, tally *counted, keel_error *err);
