#include "plan/weights.h"

#include "base/alloc.h"
#include "plan/hot_experts.h"

static bool is_read_weight(const graph_value *value) {
    return value->role == ROLE_WEIGHT && value->readers > 0;
}

static size_t file_bytes(const graph_value *value) {
    return is_read_weight(value) ? value->matrices * value->rows.fixed * value->stride : 0;
}

static size_t taken_bytes(weight_layout layout) {
    return round_up(layout.bytes, MEMORY_ALIGNMENT);
}

static weight_layout layout_for(const weight_set *weights, value_id id, weight_usage usage) {
    device *dev = weights->where.devices[place_of(&weights->where, id)];
    return dev->info.backend->query_weight(dev, &weights->where.graph->values[id], usage);
}

static bool reads_few_experts(const graph *g, const graph_node *node) {
    return node->op == OP_EXPERT_MATMUL &&
           g->values[node->operands[2]].cols < g->values[node->operands[0]].matrices;
}

/* The bytes that a weight would take besides, if it left the file. */
static uint64_t bytes_to_load(const weight_set *weights, value_id id, weight_usage usage) {
    usage.prefer_file = false;
    size_t loaded = taken_bytes(layout_for(weights, id, usage));
    return loaded - MIN(loaded, taken_bytes(weights->layouts[id]));
}

/* Takes the host's weights out of the file while `room` lasts. A token reads few of the experts, so
 * they come last, and every stack of them gets the same share of its size. */
static void fill_room(weight_set *weights, weight_usage *usage, uint64_t room) {
    const graph *g = weights->where.graph;
    uint64_t experts = 0;
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        if (!usage[id].prefer_file) continue;
        uint64_t more = bytes_to_load(weights, id, usage[id]);
        if (usage[id].is_sparse) experts += more;
        if (usage[id].is_sparse || more > room) continue;
        room -= more;
        usage[id].prefer_file = false;
        weights->layouts[id] = layout_for(weights, id, usage[id]);
    }
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        if (!usage[id].prefer_file || !usage[id].is_sparse) continue;
        uint64_t more = bytes_to_load(weights, id, usage[id]);
        size_t before = taken_bytes(weights->layouts[id]);
        usage[id].prefer_file = experts > room;
        usage[id].room =
            experts > room ? (uint64_t)((double)more / (double)experts * (double)room) : 0;
        weights->layouts[id] = layout_for(weights, id, usage[id]);
        room -= MIN(room, MAX(taken_bytes(weights->layouts[id]), before) - before);
        experts -= more;
    }
}

static void choose_layouts(weight_set *weights, weight_usage *usage, uint64_t room) {
    const graph *g = weights->where.graph;
    for (size_t i = 0; i < g->node_count; i++) {
        const graph_node *node = &g->nodes[i];
        usage[node->operands[0]].ops |= 1u << node->op;
        usage[node->operands[0]].is_sparse |= reads_few_experts(g, node);
        for (int j = 1; j < node->operand_count; j++) usage[node->operands[j]].other_uses = true;
    }
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        if (!is_read_weight(&g->values[id])) continue;
        usage[id].prefer_file = room != AMPLE_ROOM && place_of(&weights->where, id) == HOST;
        weights->layouts[id] = layout_for(weights, id, usage[id]);
    }
    if (room) fill_room(weights, usage, room);
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        if (!is_read_weight(&g->values[id])) continue;
        size_t *bytes = &weights->bytes[place_of(&weights->where, id)];
        weights->offsets[id] = *bytes;
        if (usage[id].is_sparse && place_of(&weights->where, id) == HOST)
            weights->expert_bytes += file_bytes(&g->values[id]);
        *bytes += taken_bytes(weights->layouts[id]);
    }
}

keel_status weights_create(device *dev, const graph *g, bool prefer_file, weight_set **weights,
                           keel_error *err) {
    placement where = placement_on(dev, g);
    return weights_create_placed(&where, prefer_file, weights, err);
}

keel_status weights_create_placed(const placement *where, bool prefer_file, weight_set **weights,
                                  keel_error *err) {
    return weights_create_within(where, prefer_file ? 0 : AMPLE_ROOM, weights, err);
}

keel_status weights_create_within(const placement *where, uint64_t room, weight_set **weights,
                                  keel_error *err) {
    size_t count = where->graph->value_count;
    weight_set *made = NEW(weight_set);
    weight_usage *usage = NEW_ARRAY(weight_usage, count);
    if (made)
        *made = (weight_set){.where = *where,
                             .layouts = NEW_ARRAY(weight_layout, count),
                             .offsets = NEW_ARRAY(size_t, count)};
    if (made && usage && made->layouts && made->offsets) {
        choose_layouts(made, usage, room);
    } else {
        weights_free(made);
        made = NULL;
    }
    mem_free(usage);
    *weights = made;
    return made ? KEEL_OK : FAIL_MEMORY(err, "the table of weights");
}

static value_id twin_of(const weight_set *weights, value_id id) {
    return weights->streams ? weights->streams[id].twin : NO_VALUE;
}

device_memory weight_memory(const weight_set *weights, value_id id) {
    if (twin_of(weights, id) != NO_VALUE)
        return weight_memory(weights->resident, twin_of(weights, id));
    return (device_memory){weights->buffers.on[place_of(&weights->where, id)], weights->offsets[id],
                           weights->layouts[id].bytes};
}

keel_status weights_load_one(const weight_set *weights, value_id id, const weight_source *source,
                             keel_error *err) {
    const graph_value *value = &weights->where.graph->values[id];
    if (source->type != value->type || source->matrices != value->matrices ||
        source->rows != value->rows.fixed || source->cols != value->cols)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "the source of weight %s has another type or shape", value->name);
    size_t place = place_of(&weights->where, id);
    device *dev = weights->where.devices[place];
    keel_status status = dev->info.backend->load_weight(dev, source, weights->layouts[id],
                                                        weight_memory(weights, id), err);
    return placement_blame(&weights->where, place, status);
}

static keel_status report(progress_handler progress, uint64_t done, uint64_t total,
                          keel_error *err) {
    if (progress_report(progress, "loading", done, total)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_CANCELLED, "run it again to load the model",
                "loading was cancelled");
}

static bool is_given(const graph_value *value, const weight_source *sources) {
    return is_read_weight(value) && sources[value->source].data;
}

static keel_status load_all(const weight_set *weights, const weight_source *sources,
                            progress_handler progress, keel_error *err) {
    const graph *g = weights->where.graph;
    uint64_t done = 0, total = 0;
    for (size_t i = 0; i < g->value_count; i++)
        if (is_given(&g->values[i], sources)) total += file_bytes(&g->values[i]);
    for (size_t i = 0; i < g->value_count; i++) {
        if (!is_given(&g->values[i], sources)) continue;
        TRY(report(progress, done, total, err));
        TRY(weights_load_one(weights, (value_id)i, &sources[g->values[i].source], err));
        done += file_bytes(&g->values[i]);
    }
    return report(progress, done, total, err);
}

/* A streamed weight's pages stay mapped, since it is read again and again. */
static keel_status load_streaming(weight_set *weights, const weight_source *sources,
                                  keel_error *err) {
    const graph *g = weights->where.graph;
    weights->stage = WEIGHTS_LOADED;
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        if (!is_read_weight(&g->values[id]) || twin_of(weights, id) != NO_VALUE) continue;
        weight_source *source = &weights->streams[id].source;
        *source = sources[g->values[id].source];
        source->in_file_map = false;
        if (!weight_turn(weights, id)) TRY(weights_load_one(weights, id, source, err));
    }
    return KEEL_OK;
}

keel_status weights_load_turn(const weight_set *weights, uint32_t turn, keel_error *err) {
    for (value_id id = 0; (size_t)id < weights->where.graph->value_count; id++)
        if (weight_turn(weights, id) == turn)
            TRY(weights_load_one(weights, id, &weights->streams[id].source, err));
    return KEEL_OK;
}

static void unload(weight_set *weights) {
    if (weights->streaming) unload(weights->streaming);
    if (weights->hot) unload(weights->hot->weights);
    buffers_release(&weights->where, &weights->buffers);
    weights->stage = WEIGHTS_COUNTED;
    weights->is_taken_over = false;
}

keel_status weights_reserve(weight_set *weights, keel_error *err) {
    if (weights->stage != WEIGHTS_COUNTED) return KEEL_OK;
    weights->stage = WEIGHTS_RESERVED;
    keel_status status = buffers_allocate(&weights->where, weights->bytes, &weights->buffers, err);
    if (status == KEEL_OK && weights->streaming) status = weights_reserve(weights->streaming, err);
    if (status == KEEL_OK && weights->hot) status = weights_reserve(weights->hot->weights, err);
    if (status != KEEL_OK) unload(weights);
    return status;
}

keel_status weights_load(weight_set *weights, const weight_source *sources,
                         progress_handler progress, keel_error *err) {
    if (weights->stage == WEIGHTS_LOADED)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "the weights are already loaded");
    TRY(weights_reserve(weights, err));
    weights->stage = WEIGHTS_LOADED;
    keel_status status = load_all(weights, sources, progress, err);
    if (status == KEEL_OK && weights->streaming)
        status = load_streaming(weights->streaming, sources, err);
    if (status == KEEL_OK && weights->hot) status = hot_load(weights->hot, sources, err);
    if (status != KEEL_OK) unload(weights);
    return status;
}

bool weights_give_up(weight_set *weights, buffer_set *buffers) {
    if (weights->stage != WEIGHTS_LOADED || weights->streaming || weights->hot) return false;
    *buffers = weights->buffers;
    weights->buffers = (buffer_set){0};
    return true;
}

void weights_take_over(weight_set *weights, buffer_set *buffers) {
    weights->buffers = *buffers;
    *buffers = (buffer_set){0};
    weights->stage = WEIGHTS_RESERVED;
    weights->is_taken_over = true;
}

void weights_free(weight_set *weights) {
    if (!weights) return;
    if (weights->last_call.call) weights->last_call.call(weights->last_call.user, weights);
    unload(weights);
    weights_free(weights->streaming);
    hot_free(weights->hot);
    mem_free(weights->streams);
    mem_free(weights->layouts);
    mem_free(weights->offsets);
    mem_free(weights);
}
