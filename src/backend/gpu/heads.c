/* The chains that work a head at a time: a norm, then a rotation, then a store. */
#include "backend/gpu/step.h"

static heads_match find_step(const gpu_query *query) {
    heads_limits limits = {.max_chains = MAX_CHAINS, .norm = true, .chained_values = true};
    return match_heads(gpu_window(query), &limits);
}

static void describe_heads(const gpu_query *query, step_offer *offer) {
    offer_fused(offer, find_step(query).fused);
}

static gpu_chain arguments_of(const launch_list *list, const head_chain *from) {
    const graph_node *norm = from->norm, *rope = from->rope, *store = from->store;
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
    heads_match step = find_step(&list->query);
    value_id x = list->query.nodes->operands[0];
    listed_launch made = gpu_new_launch(list, KERNEL_HEADS, x, sizeof(heads_arguments));
    heads_arguments *a = &made.launch.arguments.heads;
    uint32_t heads = 0;
    for (size_t i = 0; i < MAX_CHAINS; i++) {
        if (i < step.count) {
            a->chains[i] = arguments_of(list, &step.chains[i]);
            heads += a->chains[i].x.cols / a->chains[i].head_size;
            if (step.chains[i].store) a->frame.op = step.chains[i].last->op;
        }
        a->chains[i].end_head = heads;
    }
    gpu_add_launch(list, made, gpu_bound(&list->query, x), ceil_div(heads, HEADS_THREADS / WARP), 1,
                   HEADS_THREADS);
}

const gpu_family gpu_head_kernels = {describe_heads, list_heads};
