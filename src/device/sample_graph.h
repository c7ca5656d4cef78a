/* A graph that stands for all models: every operation, and every type of weight and of KV cache,
 * in the sizes of a 7B model. It has no weights to load, and is never run. */
#pragma once

#include "base/error.h"
#include "graph/graph.h"

enum { SAMPLE_PLANS = 3 };

/* `plans` gets the bounds for one token, for a few, and for a prompt. */
keel_status sample_graph_build(graph **g, symbol_sizes plans[SAMPLE_PLANS], keel_error *err);
