/* Cuts a graph into steps, and the steps into phases: the runs of steps between barriers. */
#pragma once

#include "plan/weights.h"

/* Fills the steps, but not their scratch. `plan` has its graph, its bounds, and room for a step for
 * each node. A step has at most `node_limit` nodes, all on one device, and a copy is a phase of its
 * own. */
keel_status fuse_steps(schedule *plan, const weight_set *weights, size_t node_limit,
                       keel_error *err);
