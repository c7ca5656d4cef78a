/* Choosing a token's experts, and weighting them. */
#pragma once

#include "backend/cpu/task.h"

void route_top_k(const float *x, size_t cols, group_settings groups, size_t k, int32_t *ids);

/* One row of OP_SOFTMAX_AT or OP_TAKE. */
void route_weights(const cpu_run *run, const graph_node *node, const float *x, const int32_t *ids,
                   float *out);
