/* The shape rules of the operations on KV states. */
#include <math.h>

#include "graph/shapes.h"

/* The order of a page's bytes may depend on the head size, and on whether it holds keys or values,
 * so each use of a state must agree with the one before. */
static bool state_serves(const graph *g, value_id state, op_kind store, size_t head_size) {
    const graph_value *value = &g->values[state];
    if (value->role != ROLE_STATE || value->state != STATE_PAGES || !head_size ||
        head_size > (store == OP_STORE_KEYS ? MAX_KEY_SIZE : MAX_HEAD_SIZE) ||
        value->cols % head_size ||
        head_size % (size_t)type_info_of(value->type)->scheme.block_weights)
        return false;
    for (size_t i = g->node_count; i--;) {
        const graph_node *node = &g->nodes[i];
        if (node->result == state) return node->op == store && node->head_size == head_size;
        if (node->op == OP_SHORT_CONV && node->operands[SHORT_CONV_HISTORY] == state)
            return store == OP_STORE_VALUES && node->head_size == head_size;
        if (node->op == OP_TOP_BLOCKS && node->operands[TOP_BLOCKS_KEYS] == state)
            return store == OP_STORE_VALUES && value->cols == head_size;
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

static bool divides_page(size_t block_size) {
    return block_size && PAGE_TOKENS % block_size == 0;
}

static size_t block_words(const graph_value *pages, size_t block_size) {
    return ceil_div(pages->cols * (PAGE_TOKENS / block_size), 32);
}

static const char *extra_fault(const attention_settings *settings, const graph_value **in) {
    const graph_value *extra = in[ATTENTION_EXTRA];
    if (settings->sinks)
        return !settings->block_size && is_vector_of(extra, settings->heads)
                   ? NULL
                   : "F32 sinks [1, heads], and no blocks with them";
    bool is_plain = settings->causal && !settings->window && in[ATTENTION_POSITIONS]->cols == 1;
    return is_plain && divides_page(settings->block_size) && extra->type == TYPE_I32 &&
                   extra->cols == block_words(in[ATTENTION_PAGES], settings->block_size) &&
                   same_rows(extra, in[ATTENTION_QUERIES])
               ? NULL
               : "I32 bits for blocks of a size that divides a page, causal and with no window";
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
    if (!state_serves(g, keys->root, OP_STORE_KEYS, key_size)) return STATE_RULE;
    if (settings->latent_size) {
        if (settings->latent_size > MIN(key_size, MAX_HEAD_SIZE) ||
            settings->latent_size % (size_t)type_info_of(keys->type)->scheme.block_weights)
            return "a latent size within the keys, in whole blocks of their type";
    } else if (keys == values ||
               !state_serves(g, values->root, OP_STORE_VALUES, values->cols / settings->kv_heads)) {
        return STATE_RULE;
    }
    if (!same_rows(keys, values)) return "as many pages of values as of keys";
    if (!is_floats(queries) || queries->cols % key_size ||
        queries->cols / key_size != settings->heads)
        return "F32 queries [T, heads * key head size]";
    const graph_value *positions = in[ATTENTION_POSITIONS], *sequences = in[ATTENTION_SEQUENCES];
    if (positions->type != TYPE_I32 || positions->cols > 1u + settings->causal ||
        !same_rows(positions, queries) || !is_id_column(sequences) ||
        !same_rows(sequences, queries))
        return "I32 [T, 1] positions and sequences";
    if (!is_id_column(in[ATTENTION_LENGTHS]) || pages->type != TYPE_I32 ||
        !same_rows(in[ATTENTION_LENGTHS], pages))
        return "I32 [S, 1] lengths and I32 [S, P] pages";
    return node->operand_count > ATTENTION_EXTRA ? extra_fault(settings, in) : NULL;
}

value_id build_attention(builder *b, value_id queries, const attention_context *context,
                         const attention_settings *settings) {
    graph_node node = {.op = OP_ATTENTION,
                       OPERANDS(queries, context->keys, context->values, context->positions,
                                context->sequences, context->lengths, context->pages),
                       .attention = *settings};
    if (settings->latent_size) node.operands[ATTENTION_VALUES] = context->keys;
    if (settings->sinks || settings->block_size)
        node.operands[node.operand_count++] = context->extra;
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    const char *fault = attention_fault(&b->made, &node, in);
    if (fault) return refuse(b, &node, fault);
    size_t value_size = settings->latent_size ? settings->latent_size
                                              : in[ATTENTION_VALUES]->cols / settings->kv_heads;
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

value_id build_top_blocks(builder *b, value_id queries, const attention_context *context,
                          size_t block_size, size_t k) {
    graph_node node = {
        .op = OP_TOP_BLOCKS,
        OPERANDS(queries, context->values, context->positions, context->sequences, context->pages),
        .blocks = {block_size, k}};
    const graph_value *in[MAX_OPERANDS];
    if (!look_up(b, &node, in)) return NO_VALUE;
    const graph_value *x = in[TOP_BLOCKS_QUERIES], *keys = in[TOP_BLOCKS_KEYS];
    if ((keys->type != TYPE_F32 && keys->type != TYPE_F16) ||
        !state_serves(&b->made, context->values, OP_STORE_VALUES, keys->cols))
        return refuse(b, &node, "an F32 or F16 state of values, with one head");
    if (!is_floats(x) || x->cols % keys->cols) return refuse(b, &node, "F32 rows of whole heads");
    for (int i = TOP_BLOCKS_POSITIONS; i <= TOP_BLOCKS_SEQUENCES; i++)
        if (!is_id_column(in[i]) || !same_rows(in[i], x) || in[TOP_BLOCKS_PAGES]->type != TYPE_I32)
            return refuse(b, &node, "I32 [T, 1] positions and sequences, and I32 [S, P] pages");
    if (!divides_page(block_size) || !k || k > INT32_MAX)
        return refuse(b, &node, "a block size that divides a page, and a k above zero");
    return builder_add_result(b, node, TYPE_I32, x->rows,
                              block_words(in[TOP_BLOCKS_PAGES], block_size));
}
