#include "runtime/tally.h"

#include "base/alloc.h"

keel_status tally_layout(const workload *work, engine_layout layout, tally *counted,
                         keel_error *err) {
    blueprint print;
    TRY(blueprint_create(work->m, work->devices, work->options, &layout, &print, err));
    *counted = (tally){{.layout = layout, .overridden = print.on.overridden},
                       placer_bytes_in_place(&print.on)};
    memory_needs *on = counted->choice.on, *all = &counted->choice.needs;
    keel_status status = placer_count(&print.on, print.buckets, print.bucket_count, on, err);
    on[HOST].buffers += print.shape.outputs * output_size(model_describe(work->m)) * sizeof(float);
    all->context = layout.context;
    for (size_t place = 0; place <= work->devices->gpu_count; place++) {
        memory_needs *own = &on[place];
        own->context = layout.context;
        all->weights += own->weights;
        all->kv_cache += own->kv_cache;
        all->buffers += own->buffers;
    }
    blueprint_free(&print);
    return status;
}

static uint64_t bytes_of(const weight_set *weights, value_id id) {
    return round_up(weights->layouts[id].bytes, MEMORY_ALIGNMENT) +
           state_bytes(&weights->where.graph->values[id]);
}

/* With every layer on the first GPU: whether a value lies where it does whatever its layer. */
static bool is_pinned(const blueprint *print, value_id id) {
    const placement *where = &print->on.weights->where;
    return place_of(where, id) == HOST || print->on.pins[where->sites[id].origin] != NOT_PINNED;
}

static void add_pinned(const blueprint *print, fit_problem *problem) {
    const placement *where = &print->on.weights->where;
    problem->host_pinned = placer_bytes_in_place(&print->on);
    for (value_id id = 0; (size_t)id < where->graph->value_count; id++) {
        if (!is_pinned(print, id)) continue;
        size_t place = place_of(where, id);
        *(place == HOST ? &problem->host_pinned : &problem->gpus[place - 1].pinned) +=
            bytes_of(print->on.weights, id);
    }
}

/* `counted_for` has, for each value, one more than the last layer that it was counted for. */
static void add_operands(const blueprint *print, const graph_node *node, uint32_t *counted_for,
                         fit_problem *problem) {
    for (int j = 0; j < node->operand_count; j++) {
        value_id id = node->operands[j];
        if (is_pinned(print, id) || counted_for[id] == node->layer + 1) continue;
        /* Each device that reads a weight has its own copy, but a cache stays where it is filled.
         */
        if (counted_for[id] && print->on.weights->where.graph->values[id].role == ROLE_STATE)
            continue;
        uint64_t bytes = bytes_of(print->on.weights, id);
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

keel_status tally_layers(const workload *work, size_t context, fit_problem *problem,
                         keel_error *err) {
    problem->layer_count = offloadable_layers(model_describe(work->m));
    engine_layout whole = {.context = context,
                           .share = {.layers = {problem->layer_count}, .embedding = true}};
    blueprint print;
    TRY(blueprint_create(work->m, work->devices, work->options, &whole, &print, err));
    const graph *g = print.on.weights->where.graph;
    memory_needs on[MAX_PLACES] = {0};
    uint32_t *counted_for = NEW_ARRAY(uint32_t, g->value_count);
    keel_status status = counted_for
                             ? placer_count(&print.on, print.buckets, print.bucket_count, on, err)
                             : FAIL_MEMORY(err, "counting the layers");
    for (size_t i = 0; counted_for && i < g->node_count; i++)
        add_operands(&print, &g->nodes[i], counted_for, problem);
    add_pinned(&print, problem);
    for (size_t gpu = 0; gpu < problem->gpu_count; gpu++)
        problem->gpus[gpu].buffers = on[1].buffers;
    mem_free(counted_for);
    blueprint_free(&print);
    return status;
}
