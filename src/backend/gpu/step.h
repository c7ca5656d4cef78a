/* Steps become launches. Each family of kernels says which nodes it takes as one step, and lists
 * that step's launches. */
#pragma once

#include "backend/fusion.h"
#include "backend/gpu/device.h"

/* Up to here a batch is a few tokens being generated, whose kernels are short. */
enum { FEW_ROWS = 16 };

typedef struct {
    const gpu_traits *traits;
    const graph *graph;
    const symbol_sizes *bounds;
    const graph_node *nodes; /* from the step's first */
    size_t node_limit;
} gpu_query;

typedef struct {
    gpu_kernel_key key;
    gpu_launch launch;
} listed_launch;

/* Its error is sticky: once `status` is not KEEL_OK, nothing more is listed. */
typedef struct {
    const schedule *plan; /* NULL if only the keys are wanted */
    /* A word for each symbol's size, then one for each value's fixed count of rows. */
    gpu_pointer counts;
    gpu_pointer fault, lattices;
    listed_launch *items;
    size_t count, capacity;
    keel_status status;
    keel_error *err;

    gpu_query query;
    gpu_pointer scratch;
} launch_list;

typedef struct {
    /* Leaves the offer without nodes if the first node is not of this family. */
    void (*describe)(const gpu_query *query, step_offer *offer);
    void (*list)(launch_list *list);
} gpu_family;

extern const gpu_family gpu_product_kernels, gpu_head_kernels, gpu_attention_kernels,
    gpu_short_conv_kernels, gpu_recurrent_kernels, gpu_top_blocks_kernels, gpu_signal_kernels,
    gpu_row_kernels;

/* Appends the launches of one step of the list's plan. */
void gpu_list_step(launch_list *list, const gpu_traits *traits, const schedule_step *step);

/* For describing */

static inline const graph_value *gpu_value(const gpu_query *query, value_id id) {
    return &query->graph->values[id];
}

static inline size_t gpu_bound(const gpu_query *query, value_id id) {
    return value_rows(gpu_value(query, id), query->bounds);
}

static inline fusion_window gpu_window(const gpu_query *query) {
    return (fusion_window){query->graph, query->nodes, query->node_limit};
}

/* For listing */

gpu_pointer gpu_address_of(const launch_list *list, value_id id);
gpu_pointer gpu_count_of(const launch_list *list, value_id id);

/* All zero for NO_VALUE. */
gpu_rows gpu_rows_of(const launch_list *list, value_id id);

/* One block over the rows of `rows_of`, with the frame filled in. */
listed_launch gpu_new_launch(const launch_list *list, gpu_kernel_id id, value_id rows_of,
                             size_t argument_bytes);

/* The same, with row_arguments for the first two operands of the step's first node. */
listed_launch gpu_row_launch(const launch_list *list, gpu_kernel_id id, value_id result);

/* A launch of no blocks is left out. */
void gpu_add_launch(launch_list *list, listed_launch made, size_t blocks_x, size_t blocks_y,
                    size_t blocks_z, size_t threads);

static inline uint32_t gpu_glu(const graph_node *node) {
    return GLU_FIRST + node->activation;
}

static inline uint32_t gpu_state_type(const graph_value *state) {
    return state->type == TYPE_F32    ? STATE_F32
           : state->type == TYPE_F16  ? STATE_F16
           : state->type == TYPE_Q8_0 ? STATE_Q8
           : state->type == TYPE_Q4_0 ? STATE_Q4_0
                                      : STATE_Q4_1;
}

gpu_state gpu_state_of(const launch_list *list, value_id id, size_t head_size);
