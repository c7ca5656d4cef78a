#include "plan/place.h"

#include <string.h>

#include "base/alloc.h"
#include "plan/fuse.h"

enum { UNPLACED = UINT8_MAX };

typedef struct {
    const graph *source;
    device *const *devices;
    uint8_t *node_places;
    uint8_t *root_places;            /* by source value */
    value_id (*on_each)[MAX_PLACES]; /* by source value: what stands for it there, or NO_VALUE */
    placed_graph *out;
} placer;

/* Puts a node and the states that it touches in the first of their places. True if any moved. */
static bool join_states(placer *p, size_t index) {
    const graph_node *node = &p->source->nodes[index];
    bool moved = false;
    for (int j = 0; j <= node->operand_count; j++) {
        value_id id = j < node->operand_count ? node->operands[j] : node->result;
        if (p->source->values[id].role != ROLE_STATE) continue;
        uint8_t *state = &p->root_places[id], *own = &p->node_places[index];
        moved |= *state != *own;
        *state = *own = MIN(*state, *own);
    }
    return moved;
}

/* A weight or an input lies with its first reader, and what nothing reads with the last node. */
static void place_roots(placer *p) {
    const graph *g = p->source;
    memset(p->root_places, UNPLACED, g->value_count);
    for (bool moved = true; moved;) {
        moved = false;
        for (size_t i = 0; i < g->node_count; i++) moved |= join_states(p, i);
    }
    uint8_t place = HOST;
    for (size_t i = 0; i < g->node_count; i++) {
        place = p->root_places[g->nodes[i].result] = p->node_places[i];
        for (int j = 0; j < g->nodes[i].operand_count; j++) {
            uint8_t *operand = &p->root_places[g->values[g->nodes[i].operands[j]].root];
            if (*operand == UNPLACED) *operand = place;
        }
    }
    for (size_t i = 0; i < g->value_count; i++)
        if (p->root_places[i] == UNPLACED) p->root_places[i] = place;
}

static value_id add_value(placer *p, value_id origin, uint8_t place) {
    graph *made = &p->out->made;
    value_id id = (value_id)made->value_count++;
    p->on_each[origin][place] = id;
    p->out->sites[id] = (value_site){place, origin};
    p->out->where.devices[place] = p->devices[place];
    graph_value *value = &made->values[id];
    *value = p->source->values[origin];
    value->root = p->on_each[value->root][place];
    value->readers = 0;
    if (id != origin && value->role == ROLE_OUTPUT) value->role = ROLE_TEMPORARY;
    return id;
}

static void add_node(graph *made, graph_node node) {
    for (int j = 0; j < node.operand_count; j++)
        made->values[made->values[node.operands[j]].root].readers++;
    if (made->values[node.result].role != ROLE_STATE)
        made->values[node.result].producer = (int32_t)made->node_count;
    made->nodes[made->node_count++] = node;
}

/* A view crosses as its whole root, so the stand-in has the same strides, and room for them. */
static void bring(placer *p, value_id id, uint8_t place) {
    value_id root = p->source->values[id].root;
    if (p->on_each[root][place] == NO_VALUE) {
        value_id stand_in = add_value(p, root, place);
        if (p->out->made.values[stand_in].role == ROLE_TEMPORARY)
            add_node(&p->out->made, (graph_node){.op = OP_COPY,
                                                 .result = stand_in,
                                                 .operand_count = 1,
                                                 .operands = {root}});
    }
    if (p->on_each[id][place] == NO_VALUE) add_value(p, id, place);
}

/* Adds neighbouring nodes of one device, after all their copies, so that they need one submit. */
static void add_leg(placer *p, size_t first, size_t end) {
    const graph_node *nodes = p->source->nodes;
    uint8_t place = p->node_places[first];
    for (size_t i = first; i < end; i++)
        for (int j = 0; j < nodes[i].operand_count; j++) bring(p, nodes[i].operands[j], place);
    for (size_t i = first; i < end; i++) {
        graph_node node = nodes[i];
        for (int j = 0; j < node.operand_count; j++)
            node.operands[j] = p->on_each[node.operands[j]][place];
        add_node(&p->out->made, node);
    }
}

static void rewrite(placer *p) {
    const graph *g = p->source;
    graph *made = &p->out->made;
    made->value_count = made->node_count = 0;
    memset(p->out->where.devices, 0, sizeof p->out->where.devices);
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        for (size_t d = 0; d < MAX_PLACES; d++) p->on_each[id][d] = NO_VALUE;
        add_value(p, id, p->root_places[g->values[id].root]);
    }
    for (size_t first = 0, end = 0; first < g->node_count; first = end) {
        while (end < g->node_count && p->node_places[end] == p->node_places[first]) end++;
        add_leg(p, first, end);
    }
    for (graph_value *value = made->values; value < made->values + made->value_count; value++)
        value->producer = made->values[value->root].producer;
}

static keel_status move_unsupported(placer *p, keel_error *err) {
    placed_graph *out = p->out;
    const graph *made = &out->made;
    weight_set *weights;
    TRY(weights_create_placed(&out->where, false, &weights, err));
    for (size_t i = 0, next = 0; i < made->node_count; i++) {
        if (made->nodes[i].op == OP_COPY) continue;
        size_t index = next++, place = p->node_places[index];
        device *dev = p->devices[place];
        if (place == HOST || offer_at(dev, made, weights->layouts, &made->bounds, i, 1).node_count)
            continue;
        if (!out->unsupported++) out->first_unsupported = index, out->refused_by = place;
        p->node_places[index] = HOST;
    }
    weights_free(weights);
    return KEEL_OK;
}

/* Support can depend on a weight's layout, which depends on the nodes that stay with it. */
static keel_status settle(placer *p, const uint8_t *wanted, keel_error *err) {
    placed_graph *out = p->out;
    out->where = (placement){
        .source = p->source, .graph = &out->made, .sites = out->sites, .culprit = &out->culprit};
    memcpy(p->node_places, wanted, p->source->node_count);
    for (size_t before = SIZE_MAX; before != out->unsupported;) {
        before = out->unsupported;
        place_roots(p);
        rewrite(p);
        TRY(move_unsupported(p, err));
    }
    return KEEL_OK;
}

/* With room for a copy, and for a stand-in and a view of it, for every operand. */
static placed_graph *make_room(const graph *source) {
    size_t operands = 0;
    for (size_t i = 0; i < source->node_count; i++) operands += source->nodes[i].operand_count;
    placed_graph *out = NEW(placed_graph);
    if (!out) return NULL;
    out->made = *source;
    out->made.values = NEW_ARRAY(graph_value, source->value_count + 2 * operands);
    out->made.nodes = NEW_ARRAY(graph_node, source->node_count + operands);
    out->sites = NEW_ARRAY(value_site, source->value_count + 2 * operands);
    if (out->made.values && out->made.nodes && out->sites) return out;
    placed_graph_free(out);
    return NULL;
}

keel_status place_graph(const graph *source, device *const *devices, const uint8_t *wanted,
                        placed_graph **placed, keel_error *err) {
    placer p = {.source = source,
                .devices = devices,
                .node_places = NEW_ARRAY(uint8_t, source->node_count),
                .root_places = NEW_ARRAY(uint8_t, source->value_count),
                .on_each = mem_alloc(source->value_count, sizeof *p.on_each),
                .out = make_room(source)};
    keel_status status = p.node_places && p.root_places && p.on_each && p.out
                             ? settle(&p, wanted, err)
                             : FAIL_MEMORY(err, "placing the graph");
    mem_free(p.node_places);
    mem_free(p.root_places);
    mem_free(p.on_each);
    if (status != KEEL_OK) placed_graph_free(p.out);
    *placed = status == KEEL_OK ? p.out : NULL;
    return status;
}

void placed_graph_free(placed_graph *placed) {
    if (!placed) return;
    mem_free(placed->made.values);
    mem_free(placed->made.nodes);
    mem_free(placed->sites);
    mem_free(placed);
}
