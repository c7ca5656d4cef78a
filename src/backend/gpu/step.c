#include "backend/gpu/step.h"

#include "backend/gpu/memory.h"
#include "backend/gpu/persistent.h"
#include "backend/planes.h"
#include "base/alloc.h"

_Static_assert((int)PAGE_PLACES == (int)PAGE_TOKENS, "the kernels' pages are the graph's");

/* Both vendors allow this many blocks along y and z. Along x, HIP counts threads in 32 bits. */
enum { MAX_BLOCKS = 65535 };

/* In the order in which they are asked. */
static const gpu_family *const families[] = {&gpu_product_kernels,   &gpu_head_kernels,
                                             &gpu_attention_kernels, &gpu_short_conv_kernels,
                                             &gpu_recurrent_kernels, &gpu_top_blocks_kernels,
                                             &gpu_signal_kernels,    &gpu_row_kernels};

/* Describing */

static step_offer describe(const gpu_query *query) {
    step_offer offer;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        offer = (step_offer){.kernel = (int)i, .overwritable = NO_VALUE};
        families[i]->describe(query, &offer);
        if (offer.node_count) break;
    }
    return offer;
}

static gpu_query query_at(const gpu_traits *traits, const graph *g, const symbol_sizes *bounds,
                          size_t first_node, size_t node_limit) {
    return (gpu_query){traits, g, bounds, &g->nodes[first_node],
                       MIN(node_limit, g->node_count - first_node)};
}

step_offer gpu_query_step(device *dev, const graph *g, const weight_layout *layouts,
                          const symbol_sizes *bounds, size_t first_node, size_t node_limit) {
    (void)layouts;
    gpu_query query = query_at(&((gpu_device *)dev)->traits, g, bounds, first_node, node_limit);
    return describe(&query);
}

/* Listing */

gpu_pointer gpu_address_of(const launch_list *list, value_id id) {
    const graph_value *value = gpu_value(&list->query, id);
    return list->plan ? gpu_address(list->plan->homes[value->root].memory) + value->offset : 0;
}

gpu_pointer gpu_count_of(const launch_list *list, value_id id) {
    symbol_id symbol = gpu_value(&list->query, id)->rows.symbol;
    return list->counts + sizeof(uint32_t) * (symbol == NO_SYMBOL ? MAX_SYMBOLS + id : symbol);
}

gpu_rows gpu_rows_of(const launch_list *list, value_id id) {
    if (id == NO_VALUE) return (gpu_rows){0};
    const graph_value *value = gpu_value(&list->query, id);
    size_t stride =
        value->role == ROLE_WEIGHT ? row_layout_of(value->type, value->cols).bytes : value->stride;
    return (gpu_rows){gpu_address_of(list, id), value_is_one_row(value) ? 0 : (uint32_t)stride,
                      (uint32_t)value->cols};
}

gpu_state gpu_state_of(const launch_list *list, value_id id, size_t head_size) {
    const graph_value *state = gpu_value(&list->query, id);
    return (gpu_state){gpu_address_of(list, id), (uint32_t)(PAGE_TOKENS * state->stride),
                       (uint32_t)(PAGE_TOKENS * type_row_bytes(state->type, head_size)),
                       (uint32_t)(state->rows.fixed / PAGE_TOKENS)};
}

listed_launch gpu_new_launch(const launch_list *list, gpu_kernel_id id, value_id rows_of,
                             size_t argument_bytes) {
    listed_launch made;
    memset(&made, 0, sizeof made);
    made.key.id = id;
    made.launch.argument_bytes = argument_bytes;
    made.launch.is_short = gpu_bound(&list->query, rows_of) <= FEW_ROWS;
    made.launch.arguments.frame =
        (gpu_frame){gpu_count_of(list, rows_of), list->fault, list->query.nodes->op};
    return made;
}

void gpu_add_launch(launch_list *list, listed_launch made, size_t blocks_x, size_t blocks_y,
                    size_t blocks_z, size_t threads) {
    if (list->status != KEEL_OK || !blocks_x || !blocks_y || !blocks_z) return;
    if (blocks_x > INT32_MAX / threads || blocks_y > MAX_BLOCKS || blocks_z > MAX_BLOCKS) {
        list->status = FAIL(list->err, KEEL_ERROR_LIMIT, "use a smaller batch (-ub)",
                            "a %s is too large for one launch", op_name(list->query.nodes->op));
    } else if (!RESERVE(list->items, list->capacity, list->count + 1)) {
        list->status = FAIL_MEMORY(list->err, "the list of launches");
    } else {
        made.launch.blocks[0] = (uint32_t)blocks_x;
        made.launch.blocks[1] = (uint32_t)blocks_y;
        made.launch.blocks[2] = (uint32_t)blocks_z;
        made.launch.threads = (uint32_t)threads;
        list->items[list->count++] = made;
    }
}

void gpu_list_step(launch_list *list, const gpu_traits *traits, const schedule_step *step) {
    if (list->status != KEEL_OK) return;
    list->query = query_at(traits, list->plan->graph, &list->plan->bounds, step->first_node,
                           step->offer.node_count);
    step_offer offer = describe(&list->query);
    if (offer.node_count != step->offer.node_count ||
        offer.hidden_results != step->offer.hidden_results ||
        offer.scratch_bytes > step->scratch.size) {
        list->status =
            FAIL(list->err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                 "the step at node %zu is not one that the GPU offered", step->first_node);
        return;
    }
    list->scratch = gpu_address(step->scratch);
    families[offer.kernel]->list(list);
}

keel_status gpu_kernels_for(const gpu_traits *traits, const graph *g, const symbol_sizes *bounds,
                            gpu_key_set *set, keel_error *err) {
    symbol_sizes all = graph_with_multiples(g, *bounds);
    launch_list list = {.err = err};
    for (size_t first = 0; first < g->node_count && list.status == KEEL_OK;) {
        list.query = query_at(traits, g, &all, first, MAX_STEP_NODES);
        step_offer offer = describe(&list.query);
        if (offer.node_count) families[offer.kernel]->list(&list);
        first += MAX(offer.node_count, 1);
    }
    for (size_t i = 0; i < list.count && list.status == KEEL_OK; i++)
        if (!traits->lists_phases || gpu_is_phase(traits, &list.items[i]))
            list.status = gpu_add_key(set, &list.items[i].key, err);
    mem_free(list.items);
    return list.status;
}
