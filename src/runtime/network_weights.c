#include "runtime/network_weights.h"

#include "base/alloc.h"

static void forget_computed(network_weight *weight) {
    if (!weight->make) return;
    mem_free(weight->floats);
    weight->data = weight->floats = NULL;
}

void network_forget_computed(network *net) {
    for (size_t i = 0; i < net->weight_count; i++) forget_computed(&net->weights[i]);
}

/* Weights are never requantized, so a layout that is smaller than its source is a reference to it.
 */
static bool is_read_in_place(const weight_set *weights, int32_t source) {
    const graph *g = weights->where.graph;
    for (size_t i = 0; i < g->value_count; i++) {
        const graph_value *value = &g->values[i];
        if (value->source == source &&
            weights->layouts[i].bytes < value->matrices * value->rows.fixed * value->stride)
            return true;
    }
    return false;
}

/* Buffers that were taken over may refer to memory that is gone, and hold an earlier network's
 * constants. */
static bool is_there(const network *net, const weight_set *weights, size_t source) {
    return weights->is_taken_over && !net->weights[source].floats &&
           !is_read_in_place(weights, (int32_t)source);
}

static keel_status describe_sources(network *net, const weight_set *weights, weight_source *sources,
                                    keel_error *err) {
    for (size_t i = 0; i < net->weight_count; i++) {
        if (is_there(net, weights, i)) continue;
        network_weight *weight = &net->weights[i];
        const graph_value *value = &net->graph->values[weight->value];
        if (weight->make) {
            size_t size = value->rows.fixed * value->cols;
            weight->data = weight->floats = NEW_ARRAY(float, value->matrices *size);
            if (!weight->floats) return FAIL_MEMORY(err, value->name);
            for (size_t j = 0; j < value->matrices; j++)
                weight->stack[j] = weight->floats + j * size;
            TRY(weight->make(weight->file, weight->recipe, weight->floats, err));
        }
        sources[i] = (weight_source){.name = value->name,
                                     .type = value->type,
                                     .matrices = value->matrices,
                                     .rows = value->rows.fixed,
                                     .cols = value->cols,
                                     .data = weight->stack ? weight->stack : &weight->data,
                                     .in_file_map = !weight->floats};
    }
    return KEEL_OK;
}

keel_status network_load_weights(network *net, weight_set *weights, progress_handler progress,
                                 keel_error *err) {
    weight_source *sources = NEW_ARRAY(weight_source, net->weight_count);
    if (!sources) return FAIL_MEMORY(err, "the list of weights");
    keel_status status = describe_sources(net, weights, sources, err);
    if (status == KEEL_OK) status = weights_load(weights, sources, progress, err);
    mem_free(sources);
    for (size_t i = 0; i < net->weight_count; i++)
        if (net->weights[i].make && !is_read_in_place(weights, (int32_t)i))
            forget_computed(&net->weights[i]);
    return status;
}
