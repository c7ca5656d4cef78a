/* The operations whose cost is that of passing over their rows once. */
#include "backend/gpu/step.h"

_Static_assert((int)MAX_RANKED_GROUPS == (int)MAX_GROUPS_OF_EXPERTS, "top_k.cu has room for all");
_Static_assert((int)REDUCE_NORMALIZED == (int)TAKE_NORMALIZED &&
                   (int)REDUCE_SOFTMAX == (int)TAKE_SOFTMAX,
               "a take_kind is a mode of reduce.cu");

/* -1 if map.cu does not do it. */
static int map_mode(op_kind op) {
    static const op_kind ops[] = {[MAP_ADD] = OP_ADD,
                                  [MAP_MUL] = OP_MUL,
                                  [MAP_SCALE] = OP_SCALE,
                                  [MAP_SOFT_CAP] = OP_SOFT_CAP,
                                  [MAP_GLU] = OP_GLU,
                                  [MAP_GATHER] = OP_GATHER,
                                  [MAP_ROPE_TABLE] = OP_ROPE_TABLE,
                                  [MAP_SOFTMAX_AT] = OP_SOFTMAX_AT,
                                  [MAP_WEIGHTED_SUM] = OP_WEIGHTED_SUM,
                                  [MAP_SLICE] = OP_SLICE,
                                  [MAP_CONCAT] = OP_CONCAT,
                                  [MAP_POSITION_SCALE] = OP_POSITION_SCALE};
    for (size_t mode = 0; mode < COUNT_OF(ops); mode++)
        if (ops[mode] == op) return (int)mode;
    return -1;
}

static bool is_by_warps(op_kind op) {
    return op == OP_TAKE || op == OP_SUM_HEADS || op == OP_HADAMARD;
}

static void describe_rows(const gpu_query *query, step_offer *offer) {
    const graph_node *node = query->nodes;
    if (node->op == OP_RMS_NORM) {
        offer_fused(offer, match_addend(gpu_window(query)).fused);
        return;
    }
    int mode = map_mode(node->op);
    offer->node_count = mode >= 0 || node->op == OP_TOP_K || is_by_warps(node->op);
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
    size_t threads = list->query.traits->lists_phases ? PHASE_THREADS : NORM_THREADS;
    gpu_add_launch(list, made, gpu_bound(&list->query, result) * (a->result.cols / a->second.cols),
                   1, 1, MIN(round_up(ceil_div(a->second.cols, 4), WARP), threads));
}

static size_t map_row_threads(uint32_t mode, const row_arguments *a) {
    if (mode == MAP_GATHER) return a->second.cols * ceil_div(a->first.cols, 4);
    return mode <= MAP_GLU || mode == MAP_WEIGHTED_SUM ? ceil_div(a->result.cols, 4)
                                                       : a->result.cols;
}

static void list_map(launch_list *list) {
    const graph_node *node = list->query.nodes;
    listed_launch made = gpu_row_launch(list, KERNEL_MAP, node->result);
    row_arguments *a = &made.launch.arguments.row;
    uint32_t mode = made.key.constants[CONSTANT_MODE] = (uint32_t)map_mode(node->op);
    a->glu = gpu_glu(node);
    a->factor = node->factor;
    a->period = (uint32_t)node->period;
    if (mode == MAP_SLICE) {
        a->head_size = (uint32_t)node->slice.size;
        a->first_col = (uint32_t)node->slice.first;
        a->step = (uint32_t)node->slice.step;
    } else if (mode == MAP_CONCAT) {
        a->head_size = (uint32_t)node->head_size;
        a->step = a->first.cols / (a->result.cols / a->head_size);
    } else if (a->second.cols) {
        a->head_size = a->result.cols / a->second.cols;
    }
    a->row_threads = (uint32_t)map_row_threads(mode, a);
    size_t threads = gpu_bound(&list->query, node->result) * a->row_threads;
    gpu_add_launch(list, made, ceil_div(threads, MAP_THREADS), 1, 1, MAP_THREADS);
}

static void list_top_k(launch_list *list) {
    const graph_node *node = list->query.nodes;
    listed_launch made = gpu_row_launch(list, KERNEL_TOP_K, node->result);
    row_arguments *a = &made.launch.arguments.row;
    a->groups = (uint32_t)MAX(node->groups.count, 1);
    a->used_groups = (uint32_t)node->groups.used;
    made.launch.shared_bytes = sizeof(uint32_t) * 2 * MAX_RANKED_GROUPS;
    gpu_add_launch(list, made, gpu_bound(&list->query, node->result),
                   ceil_div(a->first.cols, MAP_THREADS), 1,
                   MIN(round_up(a->first.cols, WARP), MAP_THREADS));
}

static void list_by_warps(launch_list *list) {
    const graph_node *node = list->query.nodes;
    listed_launch made = gpu_row_launch(
        list, node->op == OP_HADAMARD ? KERNEL_HADAMARD : KERNEL_REDUCE, node->result);
    row_arguments *a = &made.launch.arguments.row;
    made.key.constants[CONSTANT_MODE] =
        node->op == OP_SUM_HEADS ? REDUCE_SUM : (uint32_t)node->take;
    a->head_size = (uint32_t)node->head_size;
    a->factor = node->epsilon;
    size_t warps =
        gpu_bound(&list->query, node->result) * (a->head_size ? a->first.cols / a->head_size : 1);
    gpu_add_launch(list, made, ceil_div(warps, MAP_THREADS / WARP), 1, 1, MAP_THREADS);
}

static void list_rows(launch_list *list) {
    op_kind op = list->query.nodes->op;
    (op == OP_RMS_NORM ? list_norm
     : op == OP_TOP_K  ? list_top_k
     : is_by_warps(op) ? list_by_warps
                       : list_map)(list);
}

const gpu_family gpu_row_kernels = {describe_rows, list_rows};
