/* The shape rules: one function for each op_kind. */
#include <math.h>

#include "graph/building.h"

#define OPERANDS(...) \
    .operands = {__VA_ARGS__}, .operand_count = (int)COUNT_OF(((value_id[]){__VA_ARGS__}))

/* Looks up a node's operands. The pointers last until a value is added. */
static bool look_up(builder *b, const graph_node *node, const graph_value **in) {
    if (!builder_accepts(b, op_name(node->op), node->operands, node->operand_count)) return false;
    for (int i = 0; i < node->operand_count; i++) in[i] = &b->made.values[node->operands[i]];
    return true;
}

static value_id refuse(builder *b, const graph_node *node, const char *rule) {
    return builder_refuse(b, op_name(node->op), rule, node->operands, node->operand_count);
}

static value_id add_floats(builder *b, const graph_node *node, row_count rows, size_t cols) {
    return builder_add_result(b, *node, TYPE_F32, rows, cols);
}

static bool is_floats(const graph_value *value) {
    return value->type == TYPE_F32 && value->matrices == 1 && value->role != ROLE_STATE;
}

static bool is_matrix_weight(const graph_value *value) {
    return value->role == ROLE_WEIGHT && value->matrices == 1;
}

static bool is_id_column(const graph_value *value) {
    return value->type == TYPE_I32 && value->cols == 1;
}

static bool same_rows(const graph_value *a, const graph_value *b) {
    return a->rows.symbol == b->rows.symbol && a->rows.fixed == b->rows.fixed;
}

static bool is_choice_for(const graph_value *ids, const graph_value *x) {
    return ids->type == TYPE_I32 && ids->cols <= MAX_TOP_K && same_rows(ids, x);
}

static bool splits_into_heads(const graph_value *value, size_t head_size) {
    return head_size && head_size <= MAX_HEAD_SIZE && value->cols % head_size == 0;
}

value_id build_gather(builder *b, value_id table, value_id ids) {
    graph_node node = {.op = OP_GATHER, OPERANDS(table, ids)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!(is_matrix_weight(in[0]) || is_floats(in[0])) || !is_id_column(in[1]))
        return refuse(b, &node, "a weight or F32 [N, C], and I32 [T, 1]");
    return add_floats(b, &node, in[1]->rows, in[0]->cols);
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

static value_id add_pairwise(builder *b, graph_node node, bool repeats_one_row) {
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    bool rows_fit = same_rows(in[0], in[1]) || (repeats_one_row && value_is_one_row(in[1]));
    if (!is_floats(in[0]) || !is_floats(in[1]) || in[0]->cols != in[1]->cols || !rows_fit)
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
    if (!is_id_column(in[0]) || !is_floats(in[1]) || !value_is_one_row(in[1]) || !isfinite(factor))
        return refuse(b, &node, "I32 [T, 1], F32 [1, R / 2] and a finite factor");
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

/* The order of a page's bytes may depend on the head size, and on whether it holds keys or values,
 * so each use of a state must agree with the one before. */
static bool state_serves(const graph *g, value_id state, op_kind store, size_t head_size) {
    const graph_value *value = &g->values[state];
    if (value->role != ROLE_STATE || !splits_into_heads(value, head_size) ||
        head_size % (size_t)type_info_of(value->type)->scheme.block_weights)
        return false;
    for (size_t i = g->node_count; i--;) {
        const graph_node *node = &g->nodes[i];
        if (node->result == state) return node->op == store && node->head_size == head_size;
        if (node->op == OP_SHORT_CONV && node->operands[SHORT_CONV_HISTORY] == state)
            return store == OP_STORE_VALUES && node->head_size == head_size;
        if (node->op != OP_ATTENTION) continue;
        bool as_keys = node->operands[ATTENTION_KEYS] == state;
        if (as_keys || node->operands[ATTENTION_VALUES] == state)
            return as_keys == (store == OP_STORE_KEYS) &&
                   value->cols == node->attention.kv_heads * head_size;
    }
    return true;
}

#define STATE_RULE \
    "KV states that keep one use and one head size, which keel supports for their type"

static void add_store(builder *b, op_kind op, value_id state, value_id x, value_id slots,
                      size_t head_size) {
    graph_node node = {.op = op, .result = state, OPERANDS(x, slots), .head_size = head_size};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in) || !builder_accepts(b, op_name(op), &state, 1)) return;
    if (!state_serves(&b->made, state, op, head_size))
        builder_refuse(b, op_name(op), STATE_RULE, &state, 1);
    else if (!is_floats(in[0]) || in[0]->cols != b->made.values[state].cols ||
             !is_id_column(in[1]) || !same_rows(in[0], in[1]))
        refuse(b, &node, "F32 [T, C] as wide as the state, and I32 [T, 1]");
    else
        builder_add_node(b, node);
}

void build_store_keys(builder *b, value_id state, value_id x, value_id slots, size_t head_size) {
    add_store(b, OP_STORE_KEYS, state, x, slots, head_size);
}

void build_store_values(builder *b, value_id state, value_id x, value_id slots, size_t head_size) {
    add_store(b, OP_STORE_VALUES, state, x, slots, head_size);
}

/* The rule that an attention node breaks, or NULL. */
static const char *attention_fault(const graph *g, const graph_node *node, const graph_value **in) {
    const attention_settings *settings = &node->attention;
    const graph_value *queries = in[ATTENTION_QUERIES], *keys = in[ATTENTION_KEYS];
    const graph_value *values = in[ATTENTION_VALUES], *pages = in[ATTENTION_PAGES];
    if (!settings->heads || !settings->kv_heads || settings->heads % settings->kv_heads ||
        keys->cols % settings->kv_heads || values->cols % settings->kv_heads)
        return "a count of KV heads that divides the count of heads and the states' columns";
    if (!isfinite(settings->scale) || !isfinite(settings->soft_cap) || settings->soft_cap < 0 ||
        settings->window > INT32_MAX)
        return "a finite scale, a soft cap that is not negative, and a window below 2^31";
    size_t key_size = keys->cols / settings->kv_heads;
    if (keys == values || !state_serves(g, keys->root, OP_STORE_KEYS, key_size) ||
        !state_serves(g, values->root, OP_STORE_VALUES, values->cols / settings->kv_heads))
        return STATE_RULE;
    if (!same_rows(keys, values)) return "as many pages of values as of keys";
    if (!is_floats(queries) || queries->cols % key_size ||
        queries->cols / key_size != settings->heads)
        return "F32 queries [T, heads * key head size]";
    for (int i = ATTENTION_POSITIONS; i <= ATTENTION_SEQUENCES; i++)
        if (!is_id_column(in[i]) || !same_rows(in[i], queries))
            return "I32 [T, 1] positions and sequences";
    if (!is_id_column(in[ATTENTION_LENGTHS]) || pages->type != TYPE_I32 ||
        !same_rows(in[ATTENTION_LENGTHS], pages))
        return "I32 [S, 1] lengths and I32 [S, P] pages";
    return NULL;
}

value_id build_attention(builder *b, value_id queries, const attention_context *context,
                         const attention_settings *settings) {
    graph_node node = {.op = OP_ATTENTION,
                       OPERANDS(queries, context->keys, context->values, context->positions,
                                context->sequences, context->lengths, context->pages),
                       .attention = *settings};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    const char *fault = attention_fault(&b->made, &node, in);
    if (fault) return refuse(b, &node, fault);
    size_t value_size = in[ATTENTION_VALUES]->cols / settings->kv_heads;
    return add_floats(b, &node, in[ATTENTION_QUERIES]->rows, settings->heads * value_size);
}

value_id build_short_conv(builder *b, value_id weights, const attention_context *context,
                          size_t head_size) {
    graph_node node = {
        .op = OP_SHORT_CONV,
        OPERANDS(context->values, weights, context->positions, context->sequences, context->pages),
        .head_size = head_size};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    const graph_value *history = in[SHORT_CONV_HISTORY], *taps = in[SHORT_CONV_WEIGHTS];
    const graph_value *positions = in[SHORT_CONV_POSITIONS], *sequences = in[SHORT_CONV_SEQUENCES];
    if (history->type != TYPE_F32 ||
        !state_serves(&b->made, context->values, OP_STORE_VALUES, head_size))
        return refuse(b, &node, "an F32 state of values, with the head size of its store");
    if (!is_floats(taps) || !value_is_one_row(taps) || taps->cols % history->cols ||
        taps->cols / history->cols > MAX_SHORT_CONV_TAPS)
        return refuse(b, &node, "F32 weights [1, taps * C], with no more taps than keel supports");
    if (!is_id_column(positions) || !is_id_column(sequences) || !same_rows(positions, sequences) ||
        in[SHORT_CONV_PAGES]->type != TYPE_I32)
        return refuse(b, &node, "I32 [T, 1] positions and sequences, and I32 [S, P] pages");
    return add_floats(b, &node, positions->rows, history->cols);
}

value_id build_top_k(builder *b, value_id x, size_t k) {
    graph_node node = {.op = OP_TOP_K, OPERANDS(x)};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    if (!is_floats(in[0]) || !k || k > in[0]->cols || k > MAX_TOP_K)
        return refuse(b, &node, "F32 [T, E], and a k from 1 to E that keel supports");
    return builder_add_result(b, node, TYPE_I32, in[0]->rows, k);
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

static bool is_vector_of(const graph_value *value, size_t cols) {
    return is_floats(value) && value_is_one_row(value) && value->cols == cols;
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
