/* Choosing the blocks of sparse attention. Scratch holds the scores of as many rows as fit. */
#include "backend/gpu/step.h"

#define MOST_SCRATCH (32 * MIB)

enum { PROCESSOR_BLOCKS = 8, MOST_ROWS = 4096 };

static size_t rank_bytes(const gpu_query *query) {
    return gpu_value(query, query->nodes->result)->cols * 32 * sizeof(uint32_t);
}

static size_t slice_rows(const gpu_query *query) {
    size_t rows = MIN(MAX(MOST_SCRATCH / rank_bytes(query), 1), MOST_ROWS);
    return MIN(rows, gpu_bound(query, query->nodes->result));
}

static void describe_top_blocks(const gpu_query *query, step_offer *offer) {
    if (query->nodes->op != OP_TOP_BLOCKS) return;
    offer->node_count = 1;
    offer->scratch_bytes = slice_rows(query) * rank_bytes(query);
}

static void list_top_blocks(launch_list *list) {
    const gpu_query *query = &list->query;
    const graph_node *node = query->nodes;
    const value_id *in = node->operands;
    const graph_value *keys = gpu_value(query, in[TOP_BLOCKS_KEYS]);
    listed_launch made =
        gpu_new_launch(list, KERNEL_TOP_BLOCKS, node->result, sizeof(top_blocks_arguments));
    top_blocks_arguments *a = &made.launch.arguments.top_blocks;
    a->queries = gpu_rows_of(list, in[TOP_BLOCKS_QUERIES]);
    a->positions = gpu_rows_of(list, in[TOP_BLOCKS_POSITIONS]);
    a->sequences = gpu_rows_of(list, in[TOP_BLOCKS_SEQUENCES]);
    a->pages = gpu_rows_of(list, in[TOP_BLOCKS_PAGES]);
    a->result = gpu_rows_of(list, node->result);
    a->ranks = (gpu_rows){list->scratch, (uint32_t)rank_bytes(query), 32 * a->result.cols};
    a->sequence_count = gpu_count_of(list, in[TOP_BLOCKS_PAGES]);
    a->keys = gpu_state_of(list, in[TOP_BLOCKS_KEYS], keys->cols);
    a->key_size = (uint32_t)keys->cols;
    a->used = (uint32_t)node->blocks.used;
    made.key.constants[CONSTANT_VALUE_TYPE] = gpu_state_type(keys);
    made.key.constants[CONSTANT_BLOCK_SIZE] = (uint32_t)node->blocks.size;
    made.launch.shared_bytes = sizeof(uint32_t) * (RANK_THREADS + 2);
    for (size_t left = gpu_bound(query, node->result), rows; left; left -= rows) {
        rows = MIN(left, slice_rows(query));
        size_t blocks = MIN(ceil_div(a->ranks.cols, RANK_THREADS),
                            ceil_div(query->traits->processors * PROCESSOR_BLOCKS, rows));
        made.key.constants[CONSTANT_CHOOSES] = false;
        gpu_add_launch(list, made, blocks, rows, 1, RANK_THREADS);
        made.key.constants[CONSTANT_CHOOSES] = true;
        gpu_add_launch(list, made, 1, rows, 1, RANK_THREADS);
        a->first_row += (uint32_t)rows;
    }
}

const gpu_family gpu_top_blocks_kernels = {describe_top_blocks, list_top_blocks};
