/* The shape rules of the recurrent operations. */
#include <math.h>
#include <stdio.h>

#include "graph/shapes.h"

#define CONTEXT_RULE "F32 [T, C], I32 [S, 5] runs and I32 [T, 2] marks"

static bool holds_ints(const graph_value *value, size_t bytes) {
    return value->type == TYPE_I32 && value->cols * sizeof(int32_t) == bytes;
}

static bool context_fits(const graph_value **in) {
    return is_floats(in[RECURRENT_X]) && holds_ints(in[RECURRENT_RUNS], sizeof(recurrent_run)) &&
           holds_ints(in[RECURRENT_MARKS], sizeof(recurrent_mark)) &&
           same_rows(in[RECURRENT_MARKS], in[RECURRENT_X]);
}

/* Until now, x has stood in the places of the two states. */
static value_id add_with_states(builder *b, graph_node *node, const recurrent_context *context,
                                size_t state_cols, size_t log_cols) {
    graph_value x = b->made.values[node->operands[RECURRENT_X]];
    char name[sizeof x.name];
    snprintf(name, sizeof name, "%s_state#%zu", op_name(node->op), b->made.node_count);
    node->operands[RECURRENT_SLOTS] =
        builder_add_state(b, name, STATE_SLOTS, context->slots, state_cols);
    snprintf(name, sizeof name, "%s_log#%zu", op_name(node->op), b->made.node_count);
    node->operands[RECURRENT_LOG] =
        builder_add_state(b, name, STATE_LOG, context->log_rows, log_cols);
    return add_floats(b, node, x.rows, x.cols);
}

value_id build_causal_conv(builder *b, value_id x, value_id weights, value_id bias, size_t dilation,
                           activation_kind activation, const recurrent_context *context) {
    graph_node node = {.op = OP_CAUSAL_CONV,
                       OPERANDS(x, x, x, context->runs, context->marks, weights),
                       .activation = activation};
    if (bias != NO_VALUE) node.operands[node.operand_count++] = bias;
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!context_fits(in)) return refuse(b, &node, CONTEXT_RULE);
    size_t cols = in[RECURRENT_X]->cols, taps = in[CAUSAL_CONV_WEIGHTS]->cols / cols;
    if (!is_vector_of(in[CAUSAL_CONV_WEIGHTS], taps * cols) ||
        (bias != NO_VALUE && !is_vector_of(in[CAUSAL_CONV_BIAS], cols)))
        return refuse(b, &node, "F32 weights [1, taps * C] and an F32 bias [1, C]");
    node.conv = (conv_settings){.taps = taps, .dilation = dilation};
    if (taps < 2 || !dilation || dilation > MAX_CONV_REACH ||
        conv_reach(&node.conv) > MAX_CONV_REACH)
        return refuse(b, &node, "two or more taps, with a reach that keel supports");
    return add_with_states(b, &node, context, conv_reach(&node.conv) * cols, cols);
}

static bool is_like(const graph_value *value, const graph_value *x, size_t cols) {
    return is_floats(value) && same_rows(value, x) && value->cols == cols;
}

value_id build_scan(builder *b, const scan_inputs *inputs, const scan_settings *settings,
                    float epsilon, const recurrent_context *context) {
    graph_node node = {.op = OP_SCAN,
                       OPERANDS(inputs->values, inputs->values, inputs->values, context->runs,
                                context->marks, inputs->queries, inputs->keys, inputs->decays,
                                inputs->rates),
                       .epsilon = settings->delta_rule ? epsilon : 0,
                       .scan = *settings};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!context_fits(in)) return refuse(b, &node, CONTEXT_RULE);
    size_t heads = settings->heads, key_heads = settings->key_heads;
    const graph_value *x = in[RECURRENT_X];
    if (!heads || !key_heads || heads % key_heads || x->cols % heads)
        return refuse(b, &node, "whole heads, and a count of key heads that divides theirs");
    size_t key_size = in[SCAN_KEYS]->cols / key_heads, value_size = x->cols / heads;
    if (!is_like(in[SCAN_KEYS], x, key_heads * key_size) ||
        !is_like(in[SCAN_QUERIES], x, key_heads * key_size) ||
        MAX(key_size, value_size) > MAX_SCAN_SIZE)
        return refuse(b, &node, "F32 queries and keys of one shape, with heads that keel supports");
    if (!is_like(in[SCAN_DECAYS], x, heads) || !is_like(in[SCAN_RATES], x, heads))
        return refuse(b, &node, "F32 decays and rates [T, heads]");
    if (!isfinite(node.epsilon) || node.epsilon < 0)
        return refuse(b, &node, "a finite epsilon, not negative");
    /* A log row has room for each head's key, its value, and two numbers. */
    return add_with_states(b, &node, context, x->cols * key_size,
                           heads * (key_size + value_size + 2));
}
