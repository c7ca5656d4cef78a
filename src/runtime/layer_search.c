#include "runtime/layer_search.h"

#include "base/alloc.h"
#include "nn/network.h"

enum { MOST_REFITS = 8 };

keel_status place_share(const placing *job, const offload *share, placed_network *made,
                        memory_needs *on, keel_error *err) {
    placed_network_free(made);
    TRY(placer_place(job->net, job->devices, job->asked, share, job->weight_room, made, err));
    return placer_count(made, job->plans, job->plan_count, on, err);
}

static uint64_t bytes_of(const weight_set *weights, value_id id) {
    return round_up(weights->layouts[id].bytes, MEMORY_ALIGNMENT) +
           state_bytes(&weights->where.graph->values[id]);
}

/* With every layer on the first GPU: whether a value lies where it does whatever its layer. */
static bool is_pinned(const placed_network *whole, value_id id) {
    const placement *where = &whole->weights->where;
    return place_of(where, id) == HOST || whole->pins[where->sites[id].origin] != NOT_PINNED;
}

static void add_pinned(const placed_network *whole, fit_problem *problem) {
    const placement *where = &whole->weights->where;
    problem->host_pinned = placer_bytes_in_place(whole);
    for (value_id id = 0; (size_t)id < where->graph->value_count; id++) {
        if (!is_pinned(whole, id)) continue;
        size_t place = place_of(where, id);
        *(place == HOST ? &problem->host_pinned : &problem->gpus[place - 1].pinned) +=
            bytes_of(whole->weights, id);
    }
}

/* `counted_for` has, for each value, one more than the last layer that it was counted for. */
static void add_operands(const placed_network *whole, const graph_node *node, uint32_t *counted_for,
                         fit_problem *problem) {
    for (int j = 0; j < node->operand_count; j++) {
        value_id id = node->operands[j];
        if (is_pinned(whole, id) || counted_for[id] == node->layer + 1) continue;
        if (node->layer == 0 && counted_for[id]) continue; /* an MTP block's embedding */
        /* Each device that reads a weight has its own copy, but a cache stays where it is filled.
         */
        if (counted_for[id] && whole->weights->where.graph->values[id].role == ROLE_STATE) continue;
        uint64_t bytes = bytes_of(whole->weights, id);
        problem->tied |= bytes && counted_for[id] == 1;
        counted_for[id] = node->layer + 1;
        if (node->layer == 0) {
            problem->embedding += bytes;
            continue;
        }
        problem->layers[node->layer - 1].bytes += bytes;
        if (node->is_expert) problem->layers[node->layer - 1].experts += bytes;
    }
}

static keel_status add_layers(const placed_network *whole, fit_problem *problem, keel_error *err) {
    const graph *g = whole->weights->where.graph;
    uint32_t *counted_for = NEW_ARRAY(uint32_t, g->value_count);
    if (!counted_for) return FAIL_MEMORY(err, "counting the layers");
    for (size_t i = 0; i < g->node_count; i++)
        add_operands(whole, &g->nodes[i], counted_for, problem);
    mem_free(counted_for);
    add_pinned(whole, problem);
    return KEEL_OK;
}

/* Fills in the problem's layers, embedding and buffers, as the first GPU would hold them, and what
 * is pinned. */
static keel_status measure_layers(const placing *job, fit_problem *problem, keel_error *err) {
    problem->layer_count = MAX(placer_last_layer(job->net->graph), 1);
    if (problem->layer_count > COUNT_OF(problem->layers))
        return FAIL(err, KEEL_ERROR_LIMIT, "give -ngl, or use --device cpu",
                    "%s has %zu layers, and keel can fit at most %zu to a GPU", job->net->title,
                    problem->layer_count, COUNT_OF(problem->layers));
    placing loaded = *job;
    loaded.weight_room = AMPLE_ROOM;
    offload all = {.layers = {problem->layer_count}, .embedding = true};
    placed_network whole = {0};
    memory_needs on[MAX_PLACES] = {0};
    keel_status status = place_share(&loaded, &all, &whole, on, err);
    if (status == KEEL_OK) status = add_layers(&whole, problem, err);
    for (size_t gpu = 0; gpu < problem->gpu_count; gpu++)
        problem->gpus[gpu].buffers = on[1].buffers;
    placed_network_free(&whole);
    return status;
}

keel_status search_layers(const placing *job, fit_problem *problem, offload *share,
                          placed_network *made, memory_needs *on, keel_error *err) {
    TRY(measure_layers(job, problem, err));
    /* Copies, and another GPU's layouts, can make the real plans larger than those sizes say. */
    for (int i = 0; i < MOST_REFITS; i++) {
        bool should_fit = fit_layers(problem, job->asked, share);
        TRY(place_share(job, share, made, on, err));
        size_t over = 0;
        while (over < problem->gpu_count && memory_total(&on[over + 1]) <= problem->gpus[over].room)
            over++;
        if (!should_fit || over == problem->gpu_count) break;
        problem->gpus[over].buffers += (memory_total(&on[over + 1]) - problem->gpus[over].room)
                                       << i;
    }
    return KEEL_OK;
}
