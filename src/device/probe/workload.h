/* A small graph with made-up weights, planned for a prompt, a few tokens and a single one. */
#pragma once

#include "base/random.h"
#include "graph/builder.h"
#include "plan/executable.h"

enum { MAX_WORKLOAD_WEIGHTS = 16, MAX_WORKLOAD_EXPERTS = 4, WORKLOAD_PLANS = 3 };

/* Start from {0}, build a graph whose only symbol counts tokens, and free it in any case. */
typedef struct {
    builder b;
    graph *graph;
    rng random;
    weight_source sources[MAX_WORKLOAD_WEIGHTS];
    void *contents[MAX_WORKLOAD_WEIGHTS][MAX_WORKLOAD_EXPERTS];
    size_t weight_count;
    bool out_of_memory;
} workload;

/* A matrix that keeps the size of what it multiplies, a stack of those, and a row of numbers within
 * 0.5 of 1. */
value_id workload_matrix(workload *work, tensor_type type, size_t rows, size_t cols);
value_id workload_experts(workload *work, tensor_type type, size_t count, size_t rows, size_t cols);
value_id workload_gains(workload *work, size_t cols);

keel_status workload_finish(workload *work, keel_error *err);
void workload_free(workload *work);

/* Start from {0}, and unload in any case. */
typedef struct {
    symbol_sizes bounds;
    weight_set *weights;
    state_set *states;
    executable *plans[WORKLOAD_PLANS];
} loaded_workload;

keel_status workload_load(const workload *work, device *dev, loaded_workload *loaded,
                          keel_error *err);

/* The plan that runs this many tokens. It is compiled the first time. */
keel_status workload_plan(loaded_workload *loaded, size_t tokens, executable **plan,
                          keel_error *err);
void workload_unload(loaded_workload *loaded);

/* Of rows of floats, one for each token. One that is too far off is KEEL_ERROR_NUMERIC. */
keel_status workload_compare(const void *got, const void *wanted, size_t tokens, size_t cols,
                             keel_error *err);
