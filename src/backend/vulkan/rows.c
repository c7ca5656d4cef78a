/* The operations whose cost is that of passing over their rows once. */
#include "backend/vulkan/step.h"

_Static_assert(MAX_RANKED_GROUPS == MAX_GROUPS_OF_EXPERTS, "top_k.comp has room for all");
_Static_assert(MAX_HEAD_SIZE <= 512, "hadamard.comp has room for every head");
_Static_assert(MAX_TOP_K <= THREADS, "reduce.comp has an invocation for each choice");
_Static_assert(REDUCE_NORMALIZED == TAKE_NORMALIZED && REDUCE_SOFTMAX == TAKE_SOFTMAX,
               "a take_kind is a mode of reduce.comp");

static heads_match find_heads(const step_query *query) {
    return match_heads(query_window(query), &(heads_limits){.max_chains = 1});
}

static double row_work(const step_query *query) {
    const graph_node *node = query->nodes;
    return NUMBER_WORK * (double)MAX(query_value(query, node->operands[0])->cols,
                                     query_value(query, node->result)->cols);
}

/* MAP_COPY if map.comp does not do it. */
static uint32_t map_mode(const graph_node *node) {
    static const uint32_t modes[OP_COUNT] = {[OP_GATHER] = MAP_GATHER,
                                             [OP_ADD] = MAP_ADD,
                                             [OP_MUL] = MAP_MUL,
                                             [OP_SCALE] = MAP_SCALE,
                                             [OP_SOFT_CAP] = MAP_SOFT_CAP,
                                             [OP_ROPE_TABLE] = MAP_ROPE_TABLE,
                                             [OP_SLICE] = MAP_SLICE,
                                             [OP_CONCAT] = MAP_CONCAT,
                                             [OP_POSITION_SCALE] = MAP_POSITION_SCALE,
                                             [OP_SOFTMAX_AT] = MAP_SOFTMAX_AT,
                                             [OP_WEIGHTED_SUM] = MAP_WEIGHTED_SUM};
    return node->op == OP_GLU ? glu_mode(node) : modes[node->op];
}

/* Of those that take map_arguments; SHADER_COUNT if none does it. */
static shader_id map_shader(const graph_node *node) {
    if (node->op == OP_TOP_K) return SHADER_TOP_K;
    if (node->op == OP_HADAMARD) return SHADER_HADAMARD;
    if (node->op == OP_TAKE || node->op == OP_SUM_HEADS) return SHADER_REDUCE;
    return map_mode(node) != MAP_COPY ? SHADER_MAP : SHADER_COUNT;
}

static void describe_rows(const step_query *query, step_shape *shape) {
    const graph_node *node = query->nodes;
    op_kind op = node->op;
    fused_nodes fused = op == OP_RMS_NORM                  ? match_addend(query_window(query)).fused
                        : map_shader(node) != SHADER_COUNT ? (fused_nodes){.node_count = 1}
                                                           : find_heads(query).fused;
    if (!fused.node_count) return;
    offer_fused(&shape->offer, fused);
    if (op_is_store(op)) shape->rows_of = node->operands[0];
    if (op == OP_ADD || op == OP_MUL || op == OP_SCALE || op == OP_SOFT_CAP || op == OP_GLU)
        shape->offer.overwritable = node->operands[0];
    choose_slices(query, 0, row_work(query), 1, shape);
}

static struct map_arguments map_arguments_of(const step_query *query, const graph_node *node) {
    const graph_value *first = query_value(query, node->operands[0]),
                      *last = query_value(query, node->operands[node->operand_count - 1]);
    size_t cols = query_value(query, node->result)->cols;
    struct map_arguments made = {
        .cols = (uint32_t)cols,
        .first_cols = (uint32_t)first->cols,
        .second_cols = (uint32_t)last->cols,
        .first_rows = count_of_rows(first),
        .head_size = (uint32_t)(node->head_size ? node->head_size : cols / last->cols),
        .groups = (uint32_t)MAX(node->groups.count, 1),
        .used_groups = (uint32_t)node->groups.used,
        .period = (uint32_t)node->period,
        .factor = node->op == OP_TAKE ? node->epsilon : node->factor};
    if (node->op == OP_CONCAT) made.step = (uint32_t)(first->cols * node->head_size / cols);
    if (node->op != OP_SLICE) return made;
    made.head_size = (uint32_t)node->slice.size;
    made.first_col = (uint32_t)node->slice.first;
    made.step = (uint32_t)node->slice.step;
    return made;
}

static dispatch map_dispatch(dispatch_list *list, const graph_node *node) {
    dispatch made = new_dispatch(list, map_shader(node));
    made.push.map = map_arguments_of(&list->query, node);
    size_t cols = made.push.map.cols;
    bool sums = node->op == OP_SUM_HEADS;
    made.kernel.constants[CONSTANT_MODE] = sums                  ? REDUCE_SUM
                                           : node->op == OP_TAKE ? (uint32_t)node->take
                                                                 : map_mode(node);
    made.groups[0] = (uint32_t)ceil_div(node->op == OP_TOP_K ? made.push.map.first_cols : cols,
                                        sums ? 1 : THREADS);
    if (node->op == OP_HADAMARD) made.groups[0] = (uint32_t)(cols / node->head_size);
    size_t ahead = list->vk->shapes.ahead;
    if (list->shape.offer.overwritable != NO_VALUE && ahead > 1 && list->rows > 1 &&
        cols >= ahead * THREADS) {
        made.kernel.constants[CONSTANT_AHEAD] = (uint32_t)ahead;
        made.groups[0] = (uint32_t)ceil_div(cols, ahead * THREADS);
    }
    bind_rows(list, &made, SLOT_RESULT, node->result);
    (node->op == OP_GATHER ? bind_whole : bind_rows)(list, &made, 1, node->operands[0]);
    if (node->operand_count > 1)
        (node->op == OP_ROPE_TABLE ? bind_whole : bind_rows)(list, &made, 2, node->operands[1]);
    return made;
}

static dispatch norm_dispatch(dispatch_list *list, const graph_node *node) {
    addend_match match = match_addend(query_window(&list->query));
    bool adds = match.addend != NO_VALUE;
    size_t group = query_value(&list->query, node->operands[1])->cols;
    dispatch made = new_dispatch(list, SHADER_NORM);
    made.kernel.constants[CONSTANT_THREADS] =
        threads_for(list->vk, ceil_div(group, 4), list->vk->shapes.norm_threads);
    made.push.norm = (struct norm_arguments){(uint32_t)group, adds, node->epsilon};
    made.groups[0] = (uint32_t)(query_value(&list->query, node->result)->cols / group);
    bind_rows(list, &made, SLOT_RESULT, match.result);
    bind_rows(list, &made, 1, node->operands[0]);
    bind_rows(list, &made, 2, node->operands[1]);
    if (adds) bind_rows(list, &made, 3, match.addend);
    return made;
}

static dispatch heads_dispatch(dispatch_list *list) {
    head_chain chain = find_heads(&list->query).chains[0];
    const graph_node *node = chain.first, *last = chain.last;
    const graph_value *result = query_value(&list->query, last->result);
    dispatch made = new_dispatch(list, SHADER_HEADS);
    made.push.heads.head_size = (uint32_t)node->head_size;
    made.groups[0] = (uint32_t)(result->cols / node->head_size);
    made.groups[2] = (uint32_t)ceil_div(node->head_size, (size_t)4 * THREADS);
    bind_rows(list, &made, 1, node->operands[0]);
    if (chain.rope) {
        made.push.heads.pairs = (uint32_t)query_value(&list->query, node->operands[1])->cols / 2;
        made.push.heads.halves = node->pairing == ROPE_HALVES;
        bind_rows(list, &made, 2, node->operands[1]);
    }
    if (!chain.store) {
        bind_rows(list, &made, SLOT_RESULT, last->result);
        return made;
    }
    made.kernel.constants[CONSTANT_MODE] =
        last->op == OP_STORE_KEYS ? HEADS_TO_KEYS : HEADS_TO_VALUES;
    made.kernel.constants[CONSTANT_KEY_TYPE] = state_type(result);
    made.push.heads.slots = (uint32_t)result->rows.fixed;
    made.op = last->op;
    bind_whole(list, &made, SLOT_RESULT, last->result);
    bind_rows(list, &made, 3, last->operands[1]);
    return made;
}

static void list_rows(dispatch_list *list) {
    const graph_node *node = list->query.nodes;
    dispatch made = node->op == OP_RMS_NORM                        ? norm_dispatch(list, node)
                    : node->op == OP_ROPE || op_is_store(node->op) ? heads_dispatch(list)
                                                                   : map_dispatch(list, node);
    made.work = row_work(&list->query) * (double)list->rows;
    add_dispatch(list, &made);
}

const kernel_family row_kernels = {describe_rows, list_rows};
