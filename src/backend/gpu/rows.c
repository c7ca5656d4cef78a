/* The operations whose cost is that of passing over their rows once. */
#include "backend/gpu/step.h"

/* -1 if map.cu does not do it. */
static int map_mode(op_kind op) {
    static const op_kind ops[] = {[MAP_ADD] = OP_ADD,
                                  [MAP_MUL] = OP_MUL,
                                  [MAP_SCALE] = OP_SCALE,
                                  [MAP_SOFT_CAP] = OP_SOFT_CAP,
                                  [MAP_GLU] = OP_GLU,
                                  [MAP_GATHER] = OP_GATHER,
                                  [MAP_ROPE_TABLE] = OP_ROPE_TABLE,
                                  [MAP_TOP_K] = OP_TOP_K,
                                  [MAP_SOFTMAX_AT] = OP_SOFTMAX_AT,
                                  [MAP_WEIGHTED_SUM] = OP_WEIGHTED_SUM};
    for (size_t mode = 0; mode < COUNT_OF(ops); mode++)
        if (ops[mode] == op) return (int)mode;
    return -1;
}

static void describe_rows(const gpu_query *query, step_offer *offer) {
    const graph_node *node = query->nodes;
    if (node->op == OP_RMS_NORM) {
        offer_fused(offer, match_addend(gpu_window(query)).fused);
        return;
    }
    int mode = map_mode(node->op);
    offer->node_count = mode >= 0;
    if (mode >= MAP_ADD && mode <= MAP_GLU) offer->overwritable = node->operands[0];
}

listed_launch gpu_row_launch(const launch_list *list, gpu_kernel_id id, value_id result) {
    const graph_node *node = list->query.nodes;
    listed_launch made = gpu_new_launch(list, id, result, sizeof(row_arguments));
    row_arguments *a = &made.launch.arguments.row;
    a->result = gpu_rows_of(list, result);
    a->first = gpu_rows_of(list, node->operands[0]);
    a->second = gpu_rows_of(list, node->operand_count > 1 ? node->operands[1] : NO_VALUE);
    a->first_count = gpu_count_of(list, node->operands[0]);
    return made;
}

static void list_norm(launch_list *list) {
    const graph_node *node = list->query.nodes;
    addend_match match = match_addend(gpu_window(&list->query));
    value_id result = match.result;
    listed_launch made = gpu_row_launch(list, KERNEL_NORM, result);
    row_arguments *a = &made.launch.arguments.row;
    a->third = gpu_rows_of(list, match.addend);
    a->factor = node->epsilon;
    made.launch.shared_bytes = WARP * sizeof(float);
    gpu_add_launch(list, made, gpu_bound(&list->query, result) * (a->result.cols / a->second.cols),
                   1, 1, MIN(round_up(ceil_div(a->second.cols, 4), WARP), NORM_THREADS));
}

static void list_map(launch_list *list) {
    const graph_node *node = list->query.nodes;
    listed_launch made = gpu_row_launch(list, KERNEL_MAP, node->result);
    row_arguments *a = &made.launch.arguments.row;
    made.key.constants[CONSTANT_MODE] = (uint32_t)map_mode(node->op);
    if (node->op == OP_GLU)
        a->glu = gpu_glu(node);
    else
        a->factor = node->factor;
    a->row_threads = node->op == OP_TOP_K ? a->first.cols
                     : node->op == OP_SOFTMAX_AT || node->op == OP_ROPE_TABLE
                         ? a->result.cols
                         : (uint32_t)ceil_div(a->result.cols, 4);
    size_t threads = gpu_bound(&list->query, node->result) * a->row_threads;
    gpu_add_launch(list, made, ceil_div(threads, MAP_THREADS), 1, 1, MAP_THREADS);
}

static void list_rows(launch_list *list) {
    (list->query.nodes->op == OP_RMS_NORM ? list_norm : list_map)(list);
}

const gpu_family gpu_row_kernels = {describe_rows, list_rows};
