#include "backend/fusion.h"

/* A match so far. */
typedef struct {
    fusion_window window;
    fused_nodes fused;
} matcher;

static const graph_value *value_of(const matcher *m, value_id id) {
    return &m->window.graph->values[id];
}

/* NULL at the window's end. */
static const graph_node *peek(const matcher *m) {
    size_t next = m->fused.node_count;
    return next < m->window.node_limit ? &m->window.nodes[next] : NULL;
}

static const graph_node *peek_for(const matcher *m, op_kind op) {
    const graph_node *node = peek(m);
    return node && node->op == op ? node : NULL;
}

static const graph_node *take(matcher *m) {
    return &m->window.nodes[m->fused.node_count++];
}

/* Negative for a value that was made before the window. */
static ptrdiff_t maker_of(const matcher *m, value_id id) {
    return value_of(m, id)->producer - (m->window.nodes - m->window.graph->nodes);
}

static bool is_earlier(const matcher *m, value_id id) {
    return maker_of(m, id) < 0;
}

static bool has_one_reader(const matcher *m, value_id id) {
    return value_is_private(value_of(m, id), 1);
}

static bool alone_reads(const matcher *m, const graph_node *node, int operand, value_id id) {
    return node->operands[operand] == id && has_one_reader(m, id);
}

static void hide(matcher *m, value_id id) {
    m->fused.hidden_results |= 1u << maker_of(m, id);
}

/* Addends */

/* If the next node only adds something to *sum: takes it, and returns what it adds. */
static value_id take_addend(matcher *m, value_id *sum) {
    const graph_node *add = peek_for(m, OP_ADD);
    if (!add) return NO_VALUE;
    int side = add->operands[1] == *sum;
    value_id addend = add->operands[1 - side];
    /* One row that is added to many must be made first. */
    bool repeats =
        value_is_one_row(value_of(m, *sum)) && !value_is_one_row(value_of(m, add->result));
    bool is_per_head = value_of(m, addend)->cols != value_of(m, *sum)->cols;
    if (!alone_reads(m, add, side, *sum) || repeats || is_per_head || !is_earlier(m, addend))
        return NO_VALUE;
    hide(m, *sum);
    *sum = take(m)->result;
    return addend;
}

addend_match match_addend(fusion_window window) {
    matcher m = {.window = window};
    addend_match match = {.result = take(&m)->result};
    match.addend = take_addend(&m, &match.result);
    match.fused = m.fused;
    return match;
}

int32_t count_reads(const graph *g, const graph_node *nodes, size_t count, value_id id) {
    int32_t reads = 0;
    for (const graph_node *node = nodes; node < nodes + count; node++)
        for (int i = 0; i < node->operand_count; i++)
            reads += g->values[node->operands[i]].root == g->values[id].root;
    return reads;
}

value_id overwritable_addend(fusion_window window, fused_nodes fused, value_id addend) {
    const graph_value *values = window.graph->values;
    if (addend == NO_VALUE || value_is_one_row(&values[addend])) return NO_VALUE;
    return count_reads(window.graph, window.nodes, fused.node_count, addend) == 1 ? addend
                                                                                  : NO_VALUE;
}

/* Products */

static value_id experts_of(const graph_node *product) {
    return product->op == OP_EXPERT_MATMUL ? product->operands[2] : NO_VALUE;
}

static bool takes_next_product(const matcher *m, const product_limits *limits,
                               const product_match *match) {
    const graph_node *node = peek(m), *first = match->first;
    if (!node || match->count == MIN(limits->max_products, MAX_FUSED_PRODUCTS) ||
        node->op != first->op || node->operands[1] != first->operands[1] ||
        experts_of(node) != match->ids)
        return false;
    const graph_value *weight = value_of(m, node->operands[0]),
                      *leader = value_of(m, first->operands[0]);
    return weight->cols == leader->cols && weight->matrices == leader->matrices &&
           (!limits->takes_weight || limits->takes_weight(limits->context, match, weight));
}

/* Whether the products alone read the norm, and each of their inputs is one normalized row. */
static bool owns_norm(const matcher *m, const product_match *match) {
    const graph_value *normed = value_of(m, match->norm->result);
    return match->first->operands[1] == match->norm->result &&
           value_is_private(normed, match->count) &&
           value_of(m, match->norm->operands[1])->cols == normed->cols &&
           value_of(m, match->products->weight)->cols == normed->cols;
}

static bool take_glu(matcher *m, const product_limits *limits, product_match *match) {
    const graph_node *glu = peek_for(m, OP_GLU);
    fused_product *gates = match->products, *ups = gates + match->count - 1;
    if (!glu || match->count > 2 || !alone_reads(m, glu, 1, ups->result)) return false;
    if (match->count == 1) {
        if (!limits->earlier_gate) return false;
        match->gate = glu->operands[0];
    } else {
        bool one_type = value_of(m, gates->weight)->type == value_of(m, ups->weight)->type;
        if (!alone_reads(m, glu, 0, gates->result) ||
            !(one_type || limits->gated_pair_of_two_types))
            return false;
        hide(m, gates->result);
    }
    hide(m, ups->result);
    match->glu = take(m);
    match->products->result = glu->result;
    return true;
}

static void take_addends(matcher *m, const product_limits *limits, product_match *match) {
    if ((match->ids != NO_VALUE && !limits->addend_after_experts) ||
        (match->count > 1 && !limits->several_addends))
        return;
    for (fused_product *each = match->products; each < match->products + match->count; each++)
        each->addend = take_addend(m, &each->result);
}

product_match match_products(fusion_window window, const product_limits *limits) {
    const product_match none = {0};
    matcher m = {.window = window};
    product_match match = {.norm = peek_for(&m, OP_RMS_NORM) ? take(&m) : NULL, .gate = NO_VALUE};
    const graph_node *first = match.first = peek(&m);
    if (!first || !op_is_product(first->op)) return none;
    match.ids = experts_of(first);
    if (match.norm && !(match.ids == NO_VALUE ? limits->norm : limits->norm_before_experts))
        return none;
    match.x = match.norm ? match.norm->operands[0] : first->operands[1];
    while (takes_next_product(&m, limits, &match)) {
        const graph_node *node = take(&m);
        match.products[match.count++] = (fused_product){node->operands[0], NO_VALUE, node->result};
    }
    if (!match.count || (match.norm && !owns_norm(&m, &match))) return none;
    if (match.norm) hide(&m, match.norm->result);
    if (!take_glu(&m, limits, &match)) {
        if (match.count > 1 && limits->only_gated_pairs) {
            product_limits single = *limits;
            single.max_products = 1;
            return match_products(window, &single);
        }
        take_addends(&m, limits, &match);
    }
    match.fused = m.fused;
    return match;
}

/* Heads */

/* Where a node stands in a chain, from 1; or zero if it has no place in one. */
static int link_order(const graph_node *node, const heads_limits *limits) {
    if (node->op == OP_RMS_NORM) return limits->norm;
    return node->op == OP_ROPE ? 2 : op_is_store(node->op) ? 3 : 0;
}

static size_t head_size_of(const matcher *m, const graph_node *node) {
    return node->op == OP_RMS_NORM ? value_of(m, node->operands[1])->cols : node->head_size;
}

static bool continues_chain(const matcher *m, const heads_limits *limits, const head_chain *chain,
                            const graph_node *node) {
    return alone_reads(m, node, 0, chain->last->result) &&
           link_order(chain->last, limits) < link_order(node, limits) &&
           chain->head_size == head_size_of(m, node) &&
           (node->op != OP_STORE_VALUES || limits->chained_values);
}

static bool starts_chain(const matcher *m, const heads_limits *limits, const heads_match *match,
                         const graph_node *node) {
    const graph_value *x = value_of(m, node->operands[0]);
    if (match->count == MIN(limits->max_chains, MAX_FUSED_CHAINS) ||
        !is_earlier(m, node->operands[0]))
        return false;
    /* A norm of whole rows goes better with what follows it. */
    if (!match->count) return node->op != OP_RMS_NORM || head_size_of(m, node) < x->cols;
    row_count rows = value_of(m, m->window.nodes->operands[0])->rows;
    return x->rows.symbol == rows.symbol && x->rows.fixed == rows.fixed;
}

/* The chain that a node continues or starts; NULL if the match ends before it. */
static head_chain *chain_for(matcher *m, const heads_limits *limits, heads_match *match,
                             const graph_node *node) {
    bool is_wide_norm = node->op == OP_RMS_NORM && head_size_of(m, node) > MAX_HEAD_SIZE;
    if (!link_order(node, limits) || is_wide_norm || !is_earlier(m, node->operands[1])) return NULL;
    head_chain *end = match->chains + match->count;
    /* Two stores to one state must keep their order. */
    for (const head_chain *each = match->chains; each < end; each++)
        if (each->last->result == node->result) return NULL;
    for (head_chain *each = match->chains; each < end; each++) {
        if (!continues_chain(m, limits, each, node)) continue;
        hide(m, each->last->result);
        return each;
    }
    if (!starts_chain(m, limits, match, node)) return NULL;
    *end = (head_chain){.first = node, .head_size = head_size_of(m, node)};
    match->count++;
    return end;
}

heads_match match_heads(fusion_window window, const heads_limits *limits) {
    matcher m = {.window = window};
    heads_match match = {0};
    for (const graph_node *node; (node = peek(&m));) {
        head_chain *chain = chain_for(&m, limits, &match, node);
        if (!chain) break;
        chain->last = take(&m);
        if (node->op == OP_RMS_NORM) chain->norm = node;
        if (node->op == OP_ROPE) chain->rope = node;
        if (op_is_store(node->op)) chain->store = node;
    }
    match.fused = m.fused;
    return match;
}

/* Convolutions */

static void take_snake_after(matcher *m, conv_match *match) {
    const graph_node *snake = peek_for(m, OP_SNAKE);
    if (!snake || snake->operands[0] != match->sum || !is_earlier(m, snake->operands[1]) ||
        !is_earlier(m, snake->operands[2]))
        return;
    match->snake_after = take(m);
    if (!has_one_reader(m, match->sum)) return;
    hide(m, match->sum);
    match->sum = NO_VALUE;
}

conv_match match_conv(fusion_window window, const conv_limits *limits) {
    matcher m = {.window = window};
    const graph_node *snake = limits->snake_before && peek_for(&m, OP_SNAKE) ? take(&m) : NULL;
    const graph_node *conv = peek_for(&m, OP_CONV);
    if (!conv || (snake && !alone_reads(&m, conv, 1, snake->result))) return (conv_match){0};
    if (snake) hide(&m, snake->result);
    conv_match match = {.snake_before = snake,
                        .conv = take(&m),
                        .x = snake ? snake->operands[0] : conv->operands[1],
                        .sum = conv->result};
    match.addend = take_addend(&m, &match.sum);
    if (limits->snake_after) take_snake_after(&m, &match);
    match.fused = m.fused;
    return match;
}
