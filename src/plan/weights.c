#include "plan/weights.h"

#include "base/alloc.h"

static bool is_read_weight(const graph_value *value) {
    return value->role == ROLE_WEIGHT && value->readers > 0;
}

static void choose_layouts(weight_set *weights, weight_usage *usage, bool prefer_file) {
    const graph *g = weights->graph;
    for (size_t i = 0; i < g->node_count; i++) {
        const graph_node *node = &g->nodes[i];
        usage[node->operands[0]].ops |= 1u << node->op;
        for (int j = 1; j < node->operand_count; j++) usage[node->operands[j]].other_uses = true;
    }
    device *dev = weights->dev;
    for (size_t i = 0; i < g->value_count; i++) {
        if (!is_read_weight(&g->values[i])) continue;
        usage[i].prefer_file = prefer_file;
        weights->layouts[i] = dev->info.backend->query_weight(dev, &g->values[i], usage[i]);
        weights->offsets[i] = weights->bytes;
        weights->bytes += round_up(weights->layouts[i].bytes, MEMORY_ALIGNMENT);
    }
}

keel_status weights_create(device *dev, const graph *g, bool prefer_file, weight_set **weights,
                           keel_error *err) {
    weight_set *made = NEW(weight_set);
    weight_usage *usage = NEW_ARRAY(weight_usage, g->value_count);
    if (made)
        *made = (weight_set){.dev = dev,
                             .graph = g,
                             .layouts = NEW_ARRAY(weight_layout, g->value_count),
                             .offsets = NEW_ARRAY(size_t, g->value_count)};
    if (made && usage && made->layouts && made->offsets) {
        choose_layouts(made, usage, prefer_file);
    } else {
        weights_free(made);
        made = NULL;
    }
    mem_free(usage);
    *weights = made;
    return made ? KEEL_OK : FAIL_MEMORY(err, "the table of weights");
}

static size_t file_bytes(const graph_value *value) {
    return is_read_weight(value) ? value->matrices * value->rows.fixed * value->stride : 0;
}

static keel_status load_one(const weight_set *weights, size_t id, const weight_source *source,
                            keel_error *err) {
    const graph_value *value = &weights->graph->values[id];
    if (source->type != value->type || source->matrices != value->matrices ||
        source->rows != value->rows.fixed || source->cols != value->cols)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "the source of weight %s has another type or shape", value->name);
    device_memory to = {weights->buffer, weights->offsets[id], weights->layouts[id].bytes};
    return weights->dev->info.backend->load_weight(weights->dev, source, weights->layouts[id], to,
                                                   err);
}

static keel_status report(progress_handler progress, uint64_t done, uint64_t total,
                          keel_error *err) {
    if (progress_report(progress, "loading", done, total)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_CANCELLED, "run it again to load the model",
                "loading was cancelled");
}

static keel_status load_all(const weight_set *weights, const weight_source *sources,
                            progress_handler progress, keel_error *err) {
    const graph *g = weights->graph;
    uint64_t done = 0, total = 0;
    for (size_t i = 0; i < g->value_count; i++) total += file_bytes(&g->values[i]);
    for (size_t i = 0; i < g->value_count; i++) {
        if (!is_read_weight(&g->values[i])) continue;
        TRY(report(progress, done, total, err));
        TRY(load_one(weights, i, &sources[g->values[i].source], err));
        done += file_bytes(&g->values[i]);
    }
    return report(progress, done, total, err);
}

static void unload(weight_set *weights) {
    if (weights->buffer) weights->dev->info.backend->release(weights->dev, weights->buffer);
    weights->buffer = NULL;
}

keel_status weights_load(weight_set *weights, const weight_source *sources,
                         progress_handler progress, keel_error *err) {
    if (weights->buffer)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "the weights are already loaded");
    TRY(weights->dev->info.backend->allocate(weights->dev, weights->bytes, &weights->buffer, err));
    keel_status status = load_all(weights, sources, progress, err);
    if (status != KEEL_OK) unload(weights);
    return status;
}

void weights_free(weight_set *weights) {
    if (!weights) return;
    unload(weights);
    mem_free(weights->layouts);
    mem_free(weights->offsets);
    mem_free(weights);
}
