/* The operations of audio networks. Their values may have a million rows, so their slices are as
 * long as a grid and a binding allow. */
#include "backend/vulkan/step.h"
#include "backend/vulkan/weights.h"

_Static_assert(CONV_REACH == MAX_CONV_REACH, "conv.comp has room for every convolution");

static conv_match find_conv(const step_query *query) {
    return match_conv(query_window(query), &(conv_limits){0});
}

static double row_work(const step_query *query) {
    const graph_node *node = query->nodes;
    double each = NUMBER_WORK;
    if (node->op == OP_CONV) each += 2 * (double)query_value(query, node->operands[0])->cols;
    return each * (double)query_value(query, node->result)->cols;
}

/* The most rows of the result for which one binding holds what is needed of a value. */
static size_t rows_in_binding(const step_query *query, value_id id, const conv_settings *input_of) {
    size_t rows = query->vk->policy.binding_bytes / stride_of(query_value(query, id));
    return input_of ? (rows - MIN(rows, conv_reach(input_of) + 1)) * input_of->phases : rows;
}

static void describe_signal(const step_query *query, step_shape *shape) {
    const graph_node *node = query->nodes;
    bool is_conv = node->op == OP_CONV;
    if (!is_conv && node->op != OP_LAYER_NORM && node->op != OP_ACTIVATE && node->op != OP_SNAKE)
        return;
    value_id x = node->operands[is_conv], addend = NO_VALUE;
    if (is_conv) {
        conv_match match = find_conv(query);
        offer_fused(&shape->offer, match.fused);
        addend = match.addend;
    } else {
        shape->offer.node_count = 1;
        shape->offer.overwritable = x;
    }

    size_t unit = is_conv ? CONV_GROUPS * node->conv.phases : 1;
    double affordable = MIN(query->vk->policy.submit_work / row_work(query), MAX_GROUPS);
    size_t rows = MAX((size_t)affordable / unit, 1) * unit;
    rows = MIN(rows, rows_in_binding(query, node->result, NULL));
    rows = MIN(rows, rows_in_binding(query, x, is_conv ? &node->conv : NULL));
    if (addend != NO_VALUE) rows = MIN(rows, rows_in_binding(query, addend, NULL));
    shape->slice_rows = MAX(rows, 1);
}

static void list_by_rows(dispatch_list *list) {
    const graph_node *node = list->query.nodes;
    uint32_t cols = (uint32_t)query_value(&list->query, node->result)->cols;
    dispatch made;
    if (node->op == OP_LAYER_NORM) {
        made = new_dispatch(list, SHADER_LAYER_NORM);
        made.push.norm = (struct norm_arguments){.group = cols, .epsilon = node->epsilon};
    } else {
        made = new_dispatch(list, SHADER_POINTWISE);
        made.kernel.constants[CONSTANT_MODE] = node->op == OP_SNAKE ? MAP_SNAKE : glu_mode(node);
        made.push.map.cols = cols;
        made.groups[0] = (uint32_t)ceil_div(cols, THREADS);
    }
    bind_rows(list, &made, SLOT_RESULT, node->result);
    for (int i = 0; i < node->operand_count; i++) bind_rows(list, &made, 1 + i, node->operands[i]);
    made.work = row_work(&list->query) * (double)list->rows;
    add_dispatch(list, &made);
}

/* All but the weights, and the grid over them. */
static dispatch prepare_conv(dispatch_list *list) {
    const graph_node *node = list->query.nodes;
    const conv_settings *conv = &node->conv;
    conv_match match = find_conv(&list->query);
    const graph_value *x = query_value(&list->query, node->operands[1]);
    size_t first_group = (list->first_row + conv->skip) / conv->phases;
    size_t end_group = ceil_div(list->first_row + conv->skip + list->rows, conv->phases);
    size_t x_end =
        MIN(end_group + conv_reach(conv) - conv->padding, value_rows(x, list->query.bounds));
    size_t x_first = MIN(first_group - MIN(first_group, conv->padding), x_end);

    dispatch made = new_dispatch(list, SHADER_CONV);
    made.push.conv =
        (struct conv_arguments){.width = (uint32_t)query_value(&list->query, node->result)->cols,
                                .channels = (uint32_t)x->cols,
                                .taps = (uint32_t)conv->taps,
                                .dilation = (uint32_t)conv->dilation,
                                .padding = (uint32_t)conv->padding,
                                .phases = (uint32_t)conv->phases,
                                .skip = (uint32_t)conv->skip,
                                .x_first = (uint32_t)x_first,
                                .x_rows = count_of_rows(x),
                                .adds = match.addend != NO_VALUE};
    made.groups[1] = (uint32_t)ceil_div(end_group - first_group, CONV_GROUPS);
    bind_rows(list, &made, SLOT_RESULT, match.sum);
    bind_part(list, &made, SLOT_X, node->operands[1], x_first, x_end - x_first);
    bind_rows(list, &made, SLOT_BIAS, node->operands[2]);
    if (made.push.conv.adds) bind_rows(list, &made, SLOT_OTHER, match.addend);
    made.kernel.constants[CONSTANT_ALIGNED] = rows_are_aligned(&made, SLOT_X) && x->cols % 16 == 0;
    return made;
}

static void list_conv(dispatch_list *list) {
    value_id id = list->query.nodes->operands[0];
    const graph_value *weight = query_value(&list->query, id);
    size_t stride = stride_of(weight), total = weight->rows.fixed;
    dispatch made = prepare_conv(list);
    for (size_t first = 0, rows; first < total && list->status == KEEL_OK; first += rows) {
        region piece;
        list->status =
            weight_piece(list->vk, list->plan->homes[id], stride, first, &piece, list->err);
        if (list->status != KEEL_OK) return;
        bind_region(list, &made, SLOT_WEIGHTS, piece, stride);
        rows = MIN(piece.size / stride, (size_t)MAX_GROUPS * CONV_WEIGHT_ROWS);
        made.push.conv.first = (uint32_t)first;
        made.push.conv.end = (uint32_t)(first + rows);
        made.groups[0] = (uint32_t)ceil_div(rows, CONV_WEIGHT_ROWS);
        made.work = row_work(&list->query) * (double)list->rows * (double)rows / (double)total;
        add_dispatch(list, &made);
    }
}

static void list_signal(dispatch_list *list) {
    (list->query.nodes->op == OP_CONV ? list_conv : list_by_rows)(list);
}

const kernel_family signal_kernels = {describe_signal, list_signal};
