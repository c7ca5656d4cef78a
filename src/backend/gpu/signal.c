/* The operations of audio networks. A convolution takes the pattern  conv  [add]  [snake]. */
#include "backend/gpu/step.h"

_Static_assert(CONV_X_LINES >= CONV_GROUPS + MAX_CONV_REACH, "conv.cu has room for every reach");

static conv_match find_conv(const gpu_query *query) {
    return match_conv(gpu_window(query), &(conv_limits){.snake_after = true});
}

static void describe_signal(const gpu_query *query, step_offer *offer) {
    const graph_node *node = query->nodes;
    if (node->op == OP_CONV) {
        offer_fused(offer, find_conv(query).fused);
    } else if (node->op == OP_LAYER_NORM || node->op == OP_ACTIVATE || node->op == OP_SNAKE) {
        offer->node_count = 1;
        offer->overwritable = node->operands[0];
    }
}

static void list_conv(launch_list *list) {
    const graph_node *node = list->query.nodes;
    const conv_settings *conv = &node->conv;
    conv_match match = find_conv(&list->query);
    value_id x = node->operands[1];
    listed_launch made = gpu_new_launch(list, KERNEL_CONV, x, sizeof(conv_arguments));
    conv_arguments *a = &made.launch.arguments.conv;
    a->x = gpu_rows_of(list, x);
    a->weights = gpu_rows_of(list, node->operands[0]);
    a->bias = gpu_address_of(list, node->operands[2]);
    a->addend = gpu_rows_of(list, match.addend);
    a->result = gpu_rows_of(list, match.sum);
    if (match.snake_after) {
        a->snaked = gpu_rows_of(list, match.snake_after->result);
        a->frequencies = gpu_address_of(list, match.snake_after->operands[1]);
        a->gains = gpu_address_of(list, match.snake_after->operands[2]);
    }
    a->width = (uint32_t)gpu_value(&list->query, node->result)->cols;
    a->taps = (uint32_t)conv->taps;
    a->dilation = (uint32_t)conv->dilation;
    a->reach = (uint32_t)conv_reach(conv);
    a->padding = (uint32_t)conv->padding;
    a->phases = (uint32_t)conv->phases;
    a->skip = (uint32_t)conv->skip;

    size_t runs = ceil_div(a->width, CONV_RUN), together = runs % 2 ? 1 : 2;
    size_t tiles = ceil_div(conv_groups(conv, gpu_bound(&list->query, x)), CONV_GROUPS);
    made.key.constants[CONSTANT_RUNS] = (uint32_t)together;
    made.key.constants[CONSTANT_ALIGNED] =
        gpu_value(&list->query, x)->offset % 16 == 0 && a->x.stride % 16 == 0 && a->x.cols % 4 == 0;
    made.launch.shared_bytes = CONV_SHARED_BYTES;
    gpu_add_launch(list, made, tiles * conv->phases * (runs / together), 1, 1, CONV_THREADS);
}

static void list_by_rows(launch_list *list) {
    const graph_node *node = list->query.nodes;
    bool is_norm = node->op == OP_LAYER_NORM;
    listed_launch made =
        gpu_row_launch(list, is_norm ? KERNEL_LAYER_NORM : KERNEL_POINTWISE, node->result);
    row_arguments *a = &made.launch.arguments.row;
    size_t rows = gpu_bound(&list->query, node->result);
    a->row_threads = (uint32_t)ceil_div(a->result.cols, 4);
    if (node->op == OP_ACTIVATE)
        a->glu = gpu_glu(node);
    else
        a->third = gpu_rows_of(list, node->operands[2]);
    if (!is_norm) {
        gpu_add_launch(list, made, ceil_div(rows * a->row_threads, MAP_THREADS), 1, 1, MAP_THREADS);
        return;
    }
    a->factor = node->epsilon;
    made.launch.shared_bytes = sizeof(float) * 2 * WARP;
    gpu_add_launch(list, made, rows, 1, 1, MIN(round_up(a->row_threads, WARP), NORM_THREADS));
}

static void list_signal(launch_list *list) {
    (list->query.nodes->op == OP_CONV ? list_conv : list_by_rows)(list);
}

const gpu_family gpu_signal_kernels = {describe_signal, list_signal};
