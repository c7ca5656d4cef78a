/* Builds the graph of a cache of experts: see plan/hot_experts.h. */
#pragma once

#include "plan/hot_experts.h"

/* Fills in the layers, with no slots yet but their sizes, and the source graph if there are any.
 * The arguments are those of weights_add_hot. */
keel_status hot_build(hot_experts *hot, const placement *resident, const uint8_t *homes,
                      const size_t *slots, keel_error *err);
