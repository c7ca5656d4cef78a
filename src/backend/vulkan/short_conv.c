#include "backend/vulkan/step.h"

static double row_work(const step_query *query) {
    return NUMBER_WORK *
           (double)query_value(query, query->nodes->operands[SHORT_CONV_WEIGHTS])->cols;
}

static void describe_short_conv(const step_query *query, step_shape *shape) {
    if (query->nodes->op != OP_SHORT_CONV) return;
    shape->offer.node_count = 1;
    choose_slices(query, 0, row_work(query), 1, shape);
}

static void list_short_conv(dispatch_list *list) {
    const step_query *query = &list->query;
    const graph_node *node = query->nodes;
    const graph_value *history = query_value(query, node->operands[SHORT_CONV_HISTORY]);
    const graph_value *weights = query_value(query, node->operands[SHORT_CONV_WEIGHTS]);
    const graph_value *pages = query_value(query, node->operands[SHORT_CONV_PAGES]);
    dispatch made = new_dispatch(list, SHADER_SHORT_CONV);
    made.push.attention =
        (struct attention_arguments){.kv_heads = (uint32_t)(history->cols / node->head_size),
                                     .value_size = (uint32_t)node->head_size,
                                     .window = (uint32_t)(weights->cols / history->cols),
                                     .sequences = count_of_rows(pages),
                                     .table_pages = (uint32_t)pages->cols,
                                     .state_pages = (uint32_t)(history->rows.fixed / PAGE_TOKENS)};
    made.groups[0] = (uint32_t)ceil_div(history->cols, THREADS);
    made.work = row_work(query) * (double)list->rows;
    bind_rows(list, &made, SLOT_RESULT, node->result);
    for (int i = 0; i < node->operand_count; i++) {
        bool by_token = i == SHORT_CONV_POSITIONS || i == SHORT_CONV_SEQUENCES;
        (by_token ? bind_rows : bind_whole)(list, &made, 1 + i, node->operands[i]);
    }
    add_dispatch(list, &made);
}

const kernel_family short_conv_kernels = {describe_short_conv, list_short_conv};
