/* The operations that carry a state from token to token. */
#include "backend/gpu/step.h"

_Static_assert(4 * MAX_KEY_QUADS * SCAN_WARPS >= MAX_SCAN_SIZE, "scan.cu has room for every head");

static void describe_recurrent(const gpu_query *query, step_offer *offer) {
    offer->node_count = op_is_recurrent(query->nodes->op);
}

static listed_launch launch_of(const launch_list *list, gpu_kernel_id id) {
    const graph_node *node = list->query.nodes;
    const value_id *in = node->operands;
    listed_launch made = gpu_new_launch(list, id, node->result, sizeof(recurrent_arguments));
    recurrent_arguments *a = &made.launch.arguments.recurrent;
    a->x = gpu_rows_of(list, in[RECURRENT_X]);
    a->slots = gpu_rows_of(list, in[RECURRENT_SLOTS]);
    a->log = gpu_rows_of(list, in[RECURRENT_LOG]);
    a->runs = gpu_rows_of(list, in[RECURRENT_RUNS]);
    a->marks = gpu_rows_of(list, in[RECURRENT_MARKS]);
    a->result = gpu_rows_of(list, node->result);
    a->run_count = gpu_count_of(list, in[RECURRENT_RUNS]);
    a->slot_count = (uint32_t)gpu_bound(&list->query, in[RECURRENT_SLOTS]);
    a->log_count = (uint32_t)gpu_bound(&list->query, in[RECURRENT_LOG]);
    return made;
}

static void list_causal_conv(launch_list *list) {
    const graph_node *node = list->query.nodes;
    listed_launch made = launch_of(list, KERNEL_CAUSAL_CONV);
    recurrent_arguments *a = &made.launch.arguments.recurrent;
    a->weights = gpu_address_of(list, node->operands[CAUSAL_CONV_WEIGHTS]);
    if (node->operand_count > CAUSAL_CONV_BIAS)
        a->bias = gpu_address_of(list, node->operands[CAUSAL_CONV_BIAS]);
    a->taps = (uint32_t)node->conv.taps;
    a->dilation = (uint32_t)node->conv.dilation;
    a->activation = node->activation;
    gpu_add_launch(list, made, gpu_bound(&list->query, node->result),
                   ceil_div(a->x.cols, MAP_THREADS), 1, MAP_THREADS);
}

static void list_scan(launch_list *list) {
    const graph_node *node = list->query.nodes;
    const scan_settings *scan = &node->scan;
    listed_launch made = launch_of(list, KERNEL_SCAN);
    recurrent_arguments *a = &made.launch.arguments.recurrent;
    a->queries = gpu_rows_of(list, node->operands[SCAN_QUERIES]);
    a->keys = gpu_rows_of(list, node->operands[SCAN_KEYS]);
    a->decays = gpu_rows_of(list, node->operands[SCAN_DECAYS]);
    a->rates = gpu_rows_of(list, node->operands[SCAN_RATES]);
    a->key_heads = (uint32_t)scan->key_heads;
    a->key_size = a->keys.cols / a->key_heads;
    a->value_size = (uint32_t)(a->x.cols / scan->heads);
    a->keys_cycle = scan->keys_cycle;
    a->epsilon = node->epsilon;
    /* No more runs than tokens have any work. */
    a->run_step = (uint32_t)MIN(gpu_bound(&list->query, node->operands[RECURRENT_RUNS]),
                                gpu_bound(&list->query, node->result));
    size_t quads = ceil_div(a->key_size, (size_t)4 * SCAN_WARPS);
    made.key.constants[CONSTANT_KEY_QUADS] = (uint32_t)quads;
    made.key.constants[CONSTANT_DELTA_RULE] = scan->delta_rule;
    made.launch.shared_bytes =
        (uint32_t)(SCAN_FIXED_BYTES + (SCAN_WARPS * quads + 1) * 16 * 2 * SCAN_TOKENS);
    gpu_add_launch(list, made, scan->heads * ceil_div(a->value_size, WARP), a->run_step, 1,
                   SCAN_THREADS);
}

static void list_recurrent(launch_list *list) {
    (list->query.nodes->op == OP_SCAN ? list_scan : list_causal_conv)(list);
}

const gpu_family gpu_recurrent_kernels = {describe_recurrent, list_recurrent};
