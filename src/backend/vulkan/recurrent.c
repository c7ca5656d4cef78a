/* The operations that carry a state from token to token. A run's rows cannot be parted, so a step
 * has one slice. */
#include "backend/vulkan/step.h"

/* Of one token, for each number of a scan's state. */
#define STATE_WORK 16.0

static void describe_recurrent(const step_query *query, step_shape *shape) {
    if (!op_is_recurrent(query->nodes->op)) return;
    shape->offer.node_count = 1;
    shape->slice_rows = value_rows(query_value(query, shape->rows_of), query->bounds);
}

static void shape_conv(const dispatch_list *list, dispatch *made) {
    const graph_node *node = list->query.nodes;
    struct recurrent_arguments *a = &made->push.recurrent;
    a->taps = (uint32_t)node->conv.taps;
    a->dilation = (uint32_t)node->conv.dilation;
    a->has_bias = node->operand_count > CAUSAL_CONV_BIAS;
    made->kernel.constants[CONSTANT_MODE] = glu_mode(node);
    made->groups[0] = (uint32_t)ceil_div(a->cols, THREADS);
    made->work = NUMBER_WORK * a->cols * a->taps * (double)list->rows;
}

static void shape_scan(const dispatch_list *list, dispatch *made) {
    const step_query *query = &list->query;
    const graph_node *node = query->nodes;
    struct recurrent_arguments *a = &made->push.recurrent;
    a->heads = (uint32_t)node->scan.heads;
    a->key_heads = (uint32_t)node->scan.key_heads;
    a->keys_cycle = node->scan.keys_cycle;
    a->epsilon = node->epsilon;
    uint32_t key_size =
        (uint32_t)query_value(query, node->operands[SCAN_KEYS])->cols / a->key_heads;
    made->kernel.constants[CONSTANT_MODE] = node->scan.delta_rule;
    made->kernel.constants[CONSTANT_KEY_SIZE] = key_size;
    made->kernel.constants[CONSTANT_VALUE_SIZE] = a->cols / a->heads;
    /* No more runs than tokens have any work. */
    size_t runs = value_rows(query_value(query, node->operands[RECURRENT_RUNS]), query->bounds);
    made->groups[0] = (uint32_t)ceil_div(a->cols / a->heads, SCAN_COLS);
    made->groups[1] = (uint32_t)MIN(runs, list->rows);
    made->groups[2] = a->heads;
    made->work =
        (STATE_WORK * (double)list->rows + NUMBER_WORK * made->groups[1]) * a->cols * key_size;
}

static void list_recurrent(dispatch_list *list) {
    const step_query *query = &list->query;
    const graph_node *node = query->nodes;
    const value_id *in = node->operands;
    dispatch made = new_dispatch(list, node->op == OP_SCAN ? SHADER_SCAN : SHADER_CAUSAL_CONV);
    made.push.recurrent = (struct recurrent_arguments){
        .cols = (uint32_t)query_value(query, node->result)->cols,
        .runs = count_of_rows(query_value(query, in[RECURRENT_RUNS])),
        .slots = count_of_rows(query_value(query, in[RECURRENT_SLOTS])),
        .log_rows = count_of_rows(query_value(query, in[RECURRENT_LOG]))};
    (node->op == OP_SCAN ? shape_scan : shape_conv)(list, &made);
    bind_whole(list, &made, SLOT_RESULT, node->result);
    for (int i = 0; i < node->operand_count; i++) bind_whole(list, &made, 1 + i, in[i]);
    add_dispatch(list, &made);
}

const kernel_family recurrent_kernels = {describe_recurrent, list_recurrent};
