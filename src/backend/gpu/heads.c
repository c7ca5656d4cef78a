/* A step of up to three chains that work a head at a time: a norm, then a rotation, then a store,
 * each optional. The chains' nodes may be interleaved. */
#include "backend/gpu/step.h"

typedef enum { LINK_NORM, LINK_ROPE, LINK_STORE, LINK_COUNT } link_kind;

typedef struct {
    const graph_node *links[LINK_COUNT], *first, *last;
    size_t head_size;
} chain;

typedef struct {
    size_t node_count, count;
    uint32_t hidden;
    chain chains[MAX_CHAINS];
} heads_step;

/* LINK_COUNT for any other node. */
static link_kind kind_of(const graph_node *node) {
    if (op_is_store(node->op)) return LINK_STORE;
    return node->op == OP_ROPE ? LINK_ROPE : node->op == OP_RMS_NORM ? LINK_NORM : LINK_COUNT;
}

static size_t head_size_of(const gpu_query *query, const graph_node *node) {
    return node->op == OP_RMS_NORM ? gpu_value(query, node->operands[1])->cols : node->head_size;
}

static bool may_start_chain(const gpu_query *query, const heads_step *step,
                            const graph_node *node) {
    const graph_value *x = gpu_value(query, node->operands[0]);
    if (step->count == MAX_CHAINS || !gpu_is_older(query, node->operands[0])) return false;
    /* A norm of whole rows goes better with what follows it. */
    if (!step->count) return node->op != OP_RMS_NORM || head_size_of(query, node) < x->cols;
    row_count rows = gpu_value(query, query->nodes->operands[0])->rows;
    return x->rows.symbol == rows.symbol && x->rows.fixed == rows.fixed;
}

/* The chain that a node continues or starts; NULL if the step ends before it. */
static chain *chain_for(const gpu_query *query, heads_step *step, const graph_node *node) {
    size_t head_size = kind_of(node) == LINK_COUNT ? SIZE_MAX : head_size_of(query, node);
    if (head_size > MAX_HEAD_SIZE || !gpu_is_older(query, node->operands[1])) return NULL;
    for (chain *each = step->chains; each < step->chains + step->count; each++) {
        if (each->last->result == node->result) return NULL;
        if (each->last->result == node->operands[0] && gpu_may_hide(query, node->operands[0]) &&
            kind_of(each->last) < kind_of(node) && each->head_size == head_size) {
            step->hidden |= 1u << (each->last - query->nodes);
            return each;
        }
    }
    if (!may_start_chain(query, step, node)) return NULL;
    step->chains[step->count] = (chain){.first = node, .head_size = head_size};
    return &step->chains[step->count++];
}

static heads_step find_step(const gpu_query *query) {
    heads_step step = {0};
    for (; step.node_count < query->node_limit; step.node_count++) {
        const graph_node *node = &query->nodes[step.node_count];
        chain *taken = chain_for(query, &step, node);
        if (!taken) break;
        taken->last = taken->links[kind_of(node)] = node;
    }
    return step;
}

static void describe_heads(const gpu_query *query, step_offer *offer) {
    heads_step step = find_step(query);
    offer->node_count = step.node_count;
    offer->hidden_results = step.hidden;
}

static gpu_chain arguments_of(const launch_list *list, const chain *from) {
    const graph_node *norm = from->links[LINK_NORM], *rope = from->links[LINK_ROPE],
                     *store = from->links[LINK_STORE];
    gpu_chain made = {.x = gpu_rows_of(list, from->first->operands[0]),
                      .head_size = (uint32_t)from->head_size};
    if (norm) {
        made.gain = gpu_address_of(list, norm->operands[1]);
        made.epsilon = norm->epsilon;
    }
    if (rope) {
        made.table = gpu_rows_of(list, rope->operands[1]);
        made.halves = rope->pairing == ROPE_HALVES;
    }
    if (store) {
        made.slots = gpu_rows_of(list, store->operands[1]);
        made.state = gpu_state_of(list, store->result, from->head_size);
        made.state_type = gpu_state_type(gpu_value(&list->query, store->result));
        made.holds_values = store->op == OP_STORE_VALUES;
    } else {
        made.result = gpu_rows_of(list, from->last->result);
    }
    return made;
}

static void list_heads(launch_list *list) {
    heads_step step = find_step(&list->query);
    value_id x = list->query.nodes->operands[0];
    listed_launch made = gpu_new_launch(list, KERNEL_HEADS, x, sizeof(heads_arguments));
    heads_arguments *a = &made.launch.arguments.heads;
    uint32_t heads = 0;
    for (size_t i = 0; i < MAX_CHAINS; i++) {
        if (i < step.count) {
            a->chains[i] = arguments_of(list, &step.chains[i]);
            heads += a->chains[i].x.cols / a->chains[i].head_size;
            if (step.chains[i].links[LINK_STORE]) a->frame.op = step.chains[i].last->op;
        }
        a->chains[i].end_head = heads;
    }
    gpu_add_launch(list, made, gpu_bound(&list->query, x), ceil_div(heads, HEADS_THREADS / WARP), 1,
                   HEADS_THREADS);
}

const gpu_family gpu_head_kernels = {describe_heads, list_heads};
