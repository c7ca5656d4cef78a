#include "backend/gpu/step.h"

static void describe_short_conv(const gpu_query *query, step_offer *offer) {
    offer->node_count = query->nodes->op == OP_SHORT_CONV;
}

static void list_short_conv(launch_list *list) {
    const graph_node *node = list->query.nodes;
    const value_id *in = node->operands;
    listed_launch made =
        gpu_new_launch(list, KERNEL_SHORT_CONV, node->result, sizeof(short_conv_arguments));
    short_conv_arguments *a = &made.launch.arguments.short_conv;
    a->result = gpu_rows_of(list, node->result);
    a->positions = gpu_rows_of(list, in[SHORT_CONV_POSITIONS]);
    a->sequences = gpu_rows_of(list, in[SHORT_CONV_SEQUENCES]);
    a->pages = gpu_rows_of(list, in[SHORT_CONV_PAGES]);
    a->history = gpu_state_of(list, in[SHORT_CONV_HISTORY], node->head_size);
    a->weights = gpu_address_of(list, in[SHORT_CONV_WEIGHTS]);
    a->sequence_count = gpu_count_of(list, in[SHORT_CONV_PAGES]);
    a->head_size = (uint32_t)node->head_size;
    a->taps = (uint32_t)(gpu_value(&list->query, in[SHORT_CONV_WEIGHTS])->cols / a->result.cols);
    gpu_add_launch(list, made, gpu_bound(&list->query, node->result),
                   ceil_div(a->result.cols, MAP_THREADS), 1, MAP_THREADS);
}

const gpu_family gpu_short_conv_kernels = {describe_short_conv, list_short_conv};
