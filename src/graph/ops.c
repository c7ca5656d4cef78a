/* The shape rules of the operations that have no state. */
#include <math.h>

#include "graph/shapes.h"

value_id build_gather(builder *b, value_id table, value_id ids) {
    graph_node node = {.op = OP_GATHER, OPERANDS(table, ids)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!(is_matrix_weight(in[0]) || is_floats(in[0])) || !is_choice_for(in[1], in[1]))
        return refuse(b, &node, "a weight or F32 [N, C], and I32 [T, k]");
    return add_floats(b, &node, in[1]->rows, in[1]->cols * in[0]->cols);
}

value_id build_matmul(builder *b, value_id weight, value_id x) {
    graph_node node = {.op = OP_MATMUL, OPERANDS(weight, x)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_matrix_weight(in[0]) || !is_floats(in[1]) || in[0]->cols != in[1]->cols)
        return refuse(b, &node, "a weight [N, K] and F32 [T, K]");
    return add_floats(b, &node, in[1]->rows, in[0]->rows.fixed);
}

value_id build_rms_norm(builder *b, value_id x, value_id gain, float epsilon) {
    graph_node node = {.op = OP_RMS_NORM, OPERANDS(x, gain), .epsilon = epsilon};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !is_floats(in[1]) || !value_is_one_row(in[1]) ||
        in[0]->cols % in[1]->cols)
        return refuse(b, &node, "F32 [T, C] and F32 [1, G], with G dividing C");
    if (!isfinite(epsilon) || epsilon < 0)
        return refuse(b, &node, "a finite epsilon, not negative");
    return add_floats(b, &node, in[0]->rows, in[0]->cols);
}

static value_id add_pairwise(builder *b, graph_node node, bool repeats) {
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    bool rows_fit = same_rows(in[0], in[1]) || (repeats && value_is_one_row(in[1]));
    bool cols_fit = repeats ? in[0]->cols % in[1]->cols == 0 : in[0]->cols == in[1]->cols;
    if (!is_floats(in[0]) || !is_floats(in[1]) || !cols_fit || !rows_fit)
        return refuse(b, &node, "two F32 values of one shape");
    return add_floats(b, &node, in[0]->rows, in[0]->cols);
}

value_id build_add(builder *b, value_id x, value_id y) {
    return add_pairwise(b, (graph_node){.op = OP_ADD, OPERANDS(x, y)}, true);
}

value_id build_mul(builder *b, value_id x, value_id y) {
    return add_pairwise(b, (graph_node){.op = OP_MUL, OPERANDS(x, y)}, true);
}

value_id build_glu(builder *b, value_id gate, value_id up, activation_kind activation) {
    return add_pairwise(b, (graph_node){.op = OP_GLU, OPERANDS(gate, up), .activation = activation},
                        false);
}

static value_id add_with_factor(builder *b, graph_node node) {
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !isfinite(node.factor))
        return refuse(b, &node, "an F32 value and a finite factor");
    if (node.op == OP_SOFT_CAP && node.factor <= 0) return refuse(b, &node, "a cap above zero");
    return add_floats(b, &node, in[0]->rows, in[0]->cols);
}

value_id build_scale(builder *b, value_id x, float factor) {
    return add_with_factor(b, (graph_node){.op = OP_SCALE, OPERANDS(x), .factor = factor});
}

value_id build_soft_cap(builder *b, value_id x, float cap) {
    return add_with_factor(b, (graph_node){.op = OP_SOFT_CAP, OPERANDS(x), .factor = cap});
}

value_id build_rope_table(builder *b, value_id positions, value_id frequencies, float factor) {
    graph_node node = {.op = OP_ROPE_TABLE, OPERANDS(positions, frequencies), .factor = factor};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (in[0]->type != TYPE_I32 || !is_floats(in[1]) || in[1]->rows.fixed != in[0]->cols ||
        !isfinite(factor))
        return refuse(b, &node, "I32 [T, A], F32 [A, R / 2] and a finite factor");
    return add_floats(b, &node, in[0]->rows, 2 * in[1]->cols);
}

value_id build_rope(builder *b, value_id x, value_id table, size_t head_size,
                    rope_pairing pairing) {
    graph_node node = {
        .op = OP_ROPE, OPERANDS(x, table), .head_size = head_size, .pairing = pairing};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !splits_into_heads(in[0], head_size))
        return refuse(b, &node, "F32 rows of whole heads, of a size that keel supports");
    if (!is_floats(in[1]) || !same_rows(in[0], in[1]) || in[1]->cols % 2 || in[1]->cols > head_size)
        return refuse(b, &node, "an F32 table [T, R], with R even and no wider than a head");
    return add_floats(b, &node, in[0]->rows, in[0]->cols);
}

static bool groups_hold(group_settings groups, size_t cols, size_t k) {
    return groups.count && groups.count <= MAX_GROUPS_OF_EXPERTS && groups.used <= groups.count &&
           cols % groups.count == 0 && cols / groups.count >= 2 &&
           k <= cols / groups.count * groups.used;
}

value_id build_top_k(builder *b, value_id x, size_t k) {
    return build_top_k_in_groups(b, x, k, (group_settings){0});
}

value_id build_top_k_in_groups(builder *b, value_id x, size_t k, group_settings groups) {
    if (groups.used == groups.count) groups = (group_settings){0};
    graph_node node = {.op = OP_TOP_K, OPERANDS(x), .groups = groups};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !k || k > in[0]->cols || k > MAX_TOP_K)
        return refuse(b, &node, "F32 [T, E], and a k from 1 to E that keel supports");
    if (groups.count != groups.used && !groups_hold(groups, in[0]->cols, k))
        return refuse(b, &node, "equal groups of two or more, of which those used hold k columns");
    return builder_add_result(b, node, TYPE_I32, in[0]->rows, k);
}

value_id build_take(builder *b, value_id x, value_id ids, take_kind kind, float epsilon) {
    graph_node node = {.op = OP_TAKE, OPERANDS(x, ids), .take = kind, .epsilon = epsilon};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !is_choice_for(in[1], value_is_one_row(in[0]) ? in[1] : in[0]))
        return refuse(b, &node, "F32 [T, E] or [1, E], and I32 [T, k] with a k that keel supports");
    if (!isfinite(epsilon) || epsilon < 0)
        return refuse(b, &node, "a finite epsilon, not negative");
    return add_floats(b, &node, in[1]->rows, in[1]->cols);
}

value_id build_softmax_at(builder *b, value_id x, value_id ids) {
    graph_node node = {.op = OP_SOFTMAX_AT, OPERANDS(x, ids)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !is_choice_for(in[1], in[0]))
        return refuse(b, &node, "F32 [T, E] and I32 [T, k], with a k that keel supports");
    return add_floats(b, &node, in[0]->rows, in[1]->cols);
}

value_id build_expert_matmul(builder *b, value_id weight, value_id x, value_id ids) {
    graph_node node = {.op = OP_EXPERT_MATMUL, OPERANDS(weight, x, ids)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    size_t k = in[2]->cols;
    if (in[0]->role != ROLE_WEIGHT || !is_floats(in[1]) || !is_choice_for(in[2], in[1]) ||
        (in[1]->cols != in[0]->cols && in[1]->cols != k * in[0]->cols))
        return refuse(b, &node, "a weight [N, K], F32 [T, K] or [T, k * K], and I32 [T, k]");
    return add_floats(b, &node, in[1]->rows, k * in[0]->rows.fixed);
}

value_id build_weighted_sum(builder *b, value_id x, value_id weights) {
    graph_node node = {.op = OP_WEIGHTED_SUM, OPERANDS(x, weights)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !is_floats(in[1]) || !same_rows(in[0], in[1]) ||
        in[0]->cols % in[1]->cols)
        return refuse(b, &node, "F32 [T, k * C] and F32 [T, k]");
    return add_floats(b, &node, in[0]->rows, in[0]->cols / in[1]->cols);
}

static value_id add_with_two_vectors(builder *b, graph_node node) {
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !is_vector_of(in[1], in[0]->cols) || !is_vector_of(in[2], in[0]->cols))
        return refuse(b, &node, "F32 [T, C] and two of F32 [1, C]");
    if (!isfinite(node.epsilon) || node.epsilon < 0)
        return refuse(b, &node, "a finite epsilon, not negative");
    return add_floats(b, &node, in[0]->rows, in[0]->cols);
}

value_id build_layer_norm(builder *b, value_id x, value_id gain, value_id bias, float epsilon) {
    return add_with_two_vectors(
        b, (graph_node){.op = OP_LAYER_NORM, OPERANDS(x, gain, bias), .epsilon = epsilon});
}

value_id build_snake(builder *b, value_id x, value_id frequency, value_id gain) {
    return add_with_two_vectors(b, (graph_node){.op = OP_SNAKE, OPERANDS(x, frequency, gain)});
}

value_id build_activate(builder *b, value_id x, activation_kind activation) {
    graph_node node = {.op = OP_ACTIVATE, OPERANDS(x), .activation = activation};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0])) return refuse(b, &node, "an F32 value");
    return add_floats(b, &node, in[0]->rows, in[0]->cols);
}

static bool is_within_limits(const conv_settings *conv) {
    return conv->taps && conv->taps <= MAX_CONV_REACH + 1 && conv->dilation &&
           conv->dilation <= MAX_CONV_REACH && conv_reach(conv) <= MAX_CONV_REACH &&
           conv->padding <= conv_reach(conv) && conv->skip < conv->phases;
}

value_id build_conv(builder *b, value_id weight, value_id x, value_id bias,
                    const conv_settings *settings) {
    graph_node node = {.op = OP_CONV, OPERANDS(weight, x, bias), .conv = *settings};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_within_limits(settings))
        return refuse(b, &node,
                      "a reach that keel supports, padding within it, and a skip below the phases");
    if (!is_matrix_weight(in[0]) || !is_floats(in[0]) || !is_floats(in[1]) ||
        in[0]->cols != settings->taps * in[1]->cols || in[0]->rows.fixed % settings->phases ||
        !is_vector_of(in[2], in[0]->rows.fixed / settings->phases))
        return refuse(b, &node, "an F32 weight [phases * N, taps * K], F32 [T, K] and F32 [1, N]");
    return add_floats(b, &node, build_multiple(b, in[1]->rows, settings->phases), in[2]->cols);
}

static bool has_heads(const graph_value *value, size_t heads) {
    return is_floats(value) && heads && value->cols % heads == 0;
}

value_id build_slice_heads(builder *b, value_id x, size_t heads, size_t first, size_t size) {
    graph_node node = {.op = OP_SLICE, OPERANDS(x)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!has_heads(in[0], heads) || size > in[0]->cols / heads ||
        first > in[0]->cols / heads - size)
        return refuse(b, &node, "F32 rows of whole heads, and columns inside a head");
    node.slice = (slice_settings){first, size, in[0]->cols / heads};
    return add_floats(b, &node, in[0]->rows, heads * size);
}

value_id build_repeat(builder *b, value_id x, size_t times) {
    graph_node node = {.op = OP_SLICE, OPERANDS(x)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || times > INT32_MAX)
        return refuse(b, &node, "an F32 value, and a count below 2^31");
    node.slice.size = in[0]->cols;
    return add_floats(b, &node, in[0]->rows, times * in[0]->cols);
}

value_id build_concat(builder *b, value_id x, value_id y, size_t heads) {
    graph_node node = {.op = OP_CONCAT, OPERANDS(x, y)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!has_heads(in[0], heads) || !has_heads(in[1], heads) || !same_rows(in[0], in[1]))
        return refuse(b, &node, "two F32 values with the same rows, of whole heads");
    node.head_size = (in[0]->cols + in[1]->cols) / heads;
    return add_floats(b, &node, in[0]->rows, in[0]->cols + in[1]->cols);
}

value_id build_sum_heads(builder *b, value_id x, size_t heads) {
    graph_node node = {.op = OP_SUM_HEADS, OPERANDS(x)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!has_heads(in[0], heads)) return refuse(b, &node, "F32 rows of whole heads");
    node.head_size = in[0]->cols / heads;
    return add_floats(b, &node, in[0]->rows, heads);
}

value_id build_hadamard(builder *b, value_id x, size_t head_size) {
    graph_node node = {.op = OP_HADAMARD, OPERANDS(x), .head_size = head_size};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !splits_into_heads(in[0], head_size) || head_size < 32 ||
        head_size & (head_size - 1))
        return refuse(b, &node, "F32 rows of whole heads, whose size is a power of two from 32");
    return add_floats(b, &node, in[0]->rows, in[0]->cols);
}

value_id build_position_scale(builder *b, value_id positions, float factor, size_t period) {
    graph_node node = {
        .op = OP_POSITION_SCALE, OPERANDS(positions), .factor = factor, .period = period};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_id_column(in[0]) || !isfinite(factor) || !period || period > INT32_MAX)
        return refuse(b, &node, "I32 [T, 1], a finite factor and a period from 1 to 2^31 - 1");
    return add_floats(b, &node, in[0]->rows, 1);
}

/* Equal columns rank in their order, whatever they hold. */
value_id build_head_numbers(builder *b, value_id x, size_t heads) {
    return build_top_k(b, build_repeat(b, build_view_cols(b, x, 0, 1), heads), heads);
}
