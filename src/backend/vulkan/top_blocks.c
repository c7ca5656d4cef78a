/* Choosing the blocks of sparse attention. Scratch holds the scores of a slice's rows. */
#include "backend/vulkan/step.h"

#define MOST_SCRATCH (32 * MIB)

enum { SLOT_RANKS = 6 };

static size_t rank_bytes(const step_query *query) {
    return query_value(query, query->nodes->result)->cols * 32 * sizeof(uint32_t);
}

static size_t blocks_in(const step_query *query, size_t length) {
    size_t context =
        query_value(query, query->nodes->operands[TOP_BLOCKS_PAGES])->cols * PAGE_TOKENS;
    return MIN(context, length) / query->nodes->blocks.size;
}

/* No load serves more than a few sums. */
static double row_work(const step_query *query, size_t length) {
    return 16.0 * (double)(blocks_in(query, length) *
                           query_value(query, query->nodes->operands[TOP_BLOCKS_QUERIES])->cols);
}

static void describe_top_blocks(const step_query *query, step_shape *shape) {
    if (query->nodes->op != OP_TOP_BLOCKS) return;
    size_t most = MAX(MOST_SCRATCH / rank_bytes(query), 1);
    shape->offer.node_count = 1;
    choose_slices(query, rank_bytes(query), 0, 1, shape);
    shape->offer.scratch_bytes = MIN(shape->slice_rows, most) * rank_bytes(query);
    choose_slices(query, rank_bytes(query), row_work(query, query->length), 1, shape);
    shape->slice_rows = MIN(shape->slice_rows, most);
}

static void list_top_blocks(dispatch_list *list) {
    const step_query *query = &list->query;
    const graph_node *node = query->nodes;
    const graph_value *keys = query_value(query, node->operands[TOP_BLOCKS_KEYS]),
                      *pages = query_value(query, node->operands[TOP_BLOCKS_PAGES]);
    dispatch made = new_dispatch(list, SHADER_TOP_BLOCKS);
    made.push.attention = (struct attention_arguments){
        .heads =
            (uint32_t)(query_value(query, node->operands[TOP_BLOCKS_QUERIES])->cols / keys->cols),
        .key_size = (uint32_t)keys->cols,
        .sequences = count_of_rows(pages),
        .table_pages = (uint32_t)pages->cols,
        .state_pages = (uint32_t)(keys->rows.fixed / PAGE_TOKENS),
        .block_size = (uint32_t)node->blocks.size,
        .used = (uint32_t)node->blocks.used};
    bind_rows(list, &made, SLOT_RESULT, node->result);
    for (int i = 0; i < node->operand_count; i++) {
        bool by_token = i != TOP_BLOCKS_KEYS && i != TOP_BLOCKS_PAGES;
        (by_token ? bind_rows : bind_whole)(list, &made, 1 + i, node->operands[i]);
    }
    bind_region(list, &made, SLOT_RANKS, list->scratch, rank_bytes(query));

    dispatch scoring = made;
    scoring.kernel.constants[CONSTANT_VALUE_TYPE] = state_type(keys);
    scoring.groups[0] = (uint32_t)MIN(ceil_div(blocks_in(query, query->length), THREADS),
                                      ceil_div(2 * list->vk->policy.busy_groups, list->rows));
    scoring.work = row_work(query, query->length) * (double)list->rows;
    add_dispatch(list, &scoring);
    made.kernel.constants[CONSTANT_MODE] = true;
    add_dispatch(list, &made);
}

const kernel_family top_blocks_kernels = {describe_top_blocks, list_top_blocks};
