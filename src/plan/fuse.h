/* Cuts a graph into steps, and the steps into phases: the runs of steps between barriers. */
#pragma once

#include "plan/weights.h"

/* The device's offer at a node. It ends before any node that needs a feature which the back end has
 * not declared, and so may be empty. */
step_offer offer_at(device *dev, const graph *g, const weight_layout *layouts,
                    const symbol_sizes *bounds, size_t first_node, size_t node_limit);

/* For a node that got no offer: "vulkan0 cannot run attention with a soft cap on q#3 (F32)". */
typedef struct {
    char text[256];
} refusal_text;

refusal_text describe_refusal(const device *dev, const graph *g, const graph_node *node);

/* Fills the steps, but not their scratch. `plan` has its graph, its bounds, and room for a step for
 * each node. A step has at most `node_limit` nodes, all on one device, and a copy is a phase of its
 * own. */
keel_status fuse_steps(schedule *plan, const weight_set *weights, size_t node_limit,
                       keel_error *err);
