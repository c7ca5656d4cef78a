#include "plan/hot_experts.h"

#include "base/alloc.h"
#include "plan/hot_graph.h"

/* Refills pause generation, so there is at most one for so many uses. */
enum { USES_PER_REFILL = 128 };

static keel_status place_sides(hot_experts *hot, device *const *devices, keel_error *err) {
    uint8_t *places = NEW_ARRAY(uint8_t, hot->source->node_count), *next = places;
    if (!places) return FAIL_MEMORY(err, "the cache of experts");
    for (const hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++) {
        memset(next, (int)layer->place, layer->node_count - 1);
        next += SIDES * (layer->node_count - 1);
    }
    keel_status status = place_graph(hot->source, devices, places, &hot->placed, err);
    mem_free(places);
    return status;
}

/* The misses read the host's weights where the resident set has them. */
static void share_host_weights(hot_experts *hot, const weight_set *resident) {
    weight_set *weights = hot->weights;
    for (size_t id = 0; id < hot->source->value_count; id++) weights->streams[id].twin = NO_VALUE;
    const graph_node *clone = hot->source->nodes;
    for (const hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++) {
        const graph_node *first = &resident->where.graph->nodes[layer->first_node];
        clone += layer->node_count - 1;
        for (const graph_node *node = first; node < first + layer->node_count - 1; node++) {
            value_id id = clone++->operands[0];
            if (hot->source->values[id].role != ROLE_WEIGHT) continue;
            weights->streams[id].twin = node->operands[0];
            weights->layouts[id] = resident->layouts[node->operands[0]];
        }
    }
    weights->resident = resident;
    weights->bytes[HOST] = 0;
}

static keel_status add_weights(hot_experts *hot, const weight_set *resident, keel_error *err) {
    hot->placed->where.culprit = resident->where.culprit;
    TRY(weights_create_placed(&hot->placed->where, false, &hot->weights, err));
    size_t most_slots = 0;
    bool ok = true;
    for (hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++) {
        ok = ok && hot_slots_init(&layer->slots, layer->slots.count, layer->slots.experts);
        most_slots = MAX(most_slots, layer->slots.count);
    }
    hot->matrices = NEW_ARRAY(const void *, most_slots);
    hot->weights->streams = NEW_ARRAY(weight_stream, hot->source->value_count);
    if (!ok || !hot->matrices || !hot->weights->streams)
        return FAIL_MEMORY(err, "the cache of experts");
    share_host_weights(hot, resident);
    return KEEL_OK;
}

keel_status weights_add_hot(weight_set *resident, device *const *devices, const uint8_t *homes,
                            const size_t *slots, keel_error *err) {
    hot_experts *hot = NEW(hot_experts);
    if (!hot) return FAIL_MEMORY(err, "the cache of experts");
    keel_status status = hot_build(hot, &resident->where, homes, slots, err);
    if (status == KEEL_OK && hot->source) status = place_sides(hot, devices, err);
    bool can_run = status == KEEL_OK && hot->placed && !hot->placed->unsupported;
    if (can_run) status = add_weights(hot, resident, err);
    if (can_run && status == KEEL_OK)
        resident->hot = hot;
    else
        hot_free(hot);
    return status;
}

void hot_free(hot_experts *hot) {
    if (!hot) return;
    weights_free(hot->weights);
    placed_graph_free(hot->placed);
    graph_free(hot->source);
    for (size_t i = 0; i < hot->layer_count; i++) hot_slots_free(&hot->layers[i].slots);
    mem_free(hot->layers);
    mem_free(hot->matrices);
    mem_free(hot);
}

/* Whether a value of the layer's hits has a matrix in each slot. */
static bool is_stack(const hot_experts *hot, value_id id) {
    const graph *g = hot->source;
    /* A weight is made just before the result of the one node that reads it. */
    return g->values[id].role == ROLE_WEIGHT &&
           g->nodes[g->values[id + 1].producer].op == OP_EXPERT_MATMUL;
}

hot_summary hot_summarize(const hot_experts *hot, size_t place) {
    hot_summary sum = {0};
    for (size_t i = 0; hot && i < hot->layer_count; i++) {
        const hot_layer *layer = &hot->layers[i];
        if (layer->place != place) continue;
        sum.layers++;
        sum.slots = MAX(sum.slots, layer->slots.count);
        sum.experts = MAX(sum.experts, layer->slots.experts);
        for (value_id id = layer->first_weight; id < layer->end_weight; id++)
            if (is_stack(hot, id))
                sum.slot_bytes += hot->weights->layouts[id].bytes / layer->slots.count;
    }
    return sum;
}

keel_status hot_load(hot_experts *hot, const weight_source *sources, keel_error *err) {
    weight_set *weights = hot->weights;
    weights->stage = WEIGHTS_LOADED;
    for (const hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++)
        for (value_id id = layer->first_weight; id < layer->end_weight; id++) {
            const graph_value *value = &hot->source->values[id];
            if (value->role != ROLE_WEIGHT) continue;
            weight_source *source = &weights->streams[id].source;
            *source = sources[value->source];
            source->matrices = value->matrices;
            TRY(weights_load_one(weights, id, source, err));
        }
    return KEEL_OK;
}

/* A slot that is partly loaded holds no expert. */
static keel_status load_slot(hot_experts *hot, hot_layer *layer, int32_t slot, int32_t expert,
                             keel_error *err) {
    layer->slots.held[slot] = NO_EXPERT;
    for (value_id id = layer->first_weight; id < layer->end_weight; id++) {
        if (!is_stack(hot, id)) continue;
        weight_source source = hot->weights->streams[id].source;
        hot->matrices[slot] = source.data[expert];
        source.data = hot->matrices;
        keel_status status = weights_load_one(hot->weights, id, &source, err);
        hot->matrices[slot] = NULL;
        TRY(status);
    }
    layer->slots.held[slot] = expert;
    return KEEL_OK;
}

keel_status hot_refill(hot_experts *hot, hot_layer *layer, keel_error *err) {
    int32_t slot, expert;
    if (hot->credit < USES_PER_REFILL || !hot_slots_propose(&layer->slots, &slot, &expert))
        return KEEL_OK;
    hot->credit = 0;
    return load_slot(hot, layer, slot, expert, err);
}

void hot_report(hot_experts *hot) {
    if (!hot || !hot->uses) return;
    log_line(LOG_INFO, "expert cache: a hit rate of %.1f%%, in %llu uses",
             100 * (double)hot->hits / (double)hot->uses, (unsigned long long)hot->uses);
    hot->uses = hot->hits = 0;
}
