#include "plan/streaming.h"

#include "base/alloc.h"

static bool is_twin(const weight_set *weights, value_id id, value_id other) {
    const weight_set *resident = weights->resident;
    value_site site = weights->where.sites[id], theirs = resident->where.sites[other];
    weight_layout layout = weights->layouts[id], loaded = resident->layouts[other];
    return site.origin == theirs.origin && site.device == theirs.device &&
           resident->where.graph->values[other].readers && layout.kind == loaded.kind &&
           layout.bytes == loaded.bytes;
}

static value_id find_twin(const weight_set *weights, value_id id) {
    const placement *first = &weights->resident->where;
    value_id origin = weights->where.sites[id].origin;
    if (is_twin(weights, id, origin)) return origin;
    for (size_t other = first->source->value_count; other < first->graph->value_count; other++)
        if (is_twin(weights, id, (value_id)other)) return (value_id)other;
    return NO_VALUE;
}

static bool is_own(const weight_set *weights, value_id id) {
    const graph_value *value = &weights->where.graph->values[id];
    return value->role == ROLE_WEIGHT && value->readers && weights->streams[id].twin == NO_VALUE;
}

/* A stack that several nodes read would need several turns, so it is loaded once instead. */
static void choose_turns(weight_set *weights) {
    const graph *g = weights->where.graph;
    bool continues = false;
    uint32_t turn = 0;
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        value_id id = node->operands[0];
        bool streams =
            node->op == OP_EXPERT_MATMUL && is_own(weights, id) && g->values[id].readers == 1;
        if (streams) weights->streams[id].turn = turn += !continues;
        continues = streams;
    }
}

/* Each device's buffer holds the even turns' half, the odd turns', and then the weights that stay.
 */
static void lay_out(weight_set *weights) {
    const graph *g = weights->where.graph;
    size_t halves[2][MAX_PLACES] = {0}, used = 0;
    uint32_t last_turn = 0;
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        value_id id = node->operands[0];
        uint32_t turn = weight_turn(weights, id);
        if (!turn) continue;
        weights->offsets[id] = used = turn == last_turn ? used : 0;
        used += round_up(weights->layouts[id].bytes, MEMORY_ALIGNMENT);
        size_t *half = &halves[turn % 2][place_of(&weights->where, id)];
        *half = MAX(*half, used);
        last_turn = turn;
    }
    for (size_t place = 0; place < MAX_PLACES; place++)
        weights->bytes[place] = halves[0][place] + halves[1][place];
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        size_t place = place_of(&weights->where, id);
        if (weight_turn(weights, id) % 2) weights->offsets[id] += halves[0][place];
        if (!is_own(weights, id) || weight_turn(weights, id)) continue;
        weights->offsets[id] = weights->bytes[place];
        weights->bytes[place] += round_up(weights->layouts[id].bytes, MEMORY_ALIGNMENT);
    }
}

keel_status weights_add_streaming(weight_set *resident, const placement *where, keel_error *err) {
    TRY(weights_create_placed(where, false, &resident->streaming, err));
    weight_set *weights = resident->streaming;
    const graph *g = where->graph;
    weights->resident = resident;
    weights->streams = NEW_ARRAY(weight_stream, g->value_count);
    if (!weights->streams) return FAIL_MEMORY(err, "the table of weights");
    for (value_id id = 0; (size_t)id < g->value_count; id++)
        weights->streams[id].twin =
            g->values[id].role == ROLE_WEIGHT ? find_twin(weights, id) : NO_VALUE;
    choose_turns(weights);
    lay_out(weights);
    return KEEL_OK;
}

uint64_t streamed_bytes(const weight_set *weights) {
    uint64_t bytes = 0;
    for (value_id id = 0; (size_t)id < weights->where.graph->value_count; id++)
        if (weight_turn(weights, id)) bytes += weights->layouts[id].bytes;
    return bytes;
}
