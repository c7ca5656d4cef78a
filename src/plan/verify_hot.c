#include "plan/verify_hot.h"

#include "backend/fusion.h"
#include "plan/hot_experts.h"

#define REJECT(format, ...)                       \
    FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, \
         "the cache of experts is not sound, so it was not run: " format, __VA_ARGS__)

/* One side of a layer, beside the nodes that it stands for. */
typedef struct {
    const weight_set *resident, *own;
    const hot_layer *layer;
    size_t which, first_node;
} comparison;

static bool is_same_weight(const comparison *c, op_kind op, value_id id, value_id theirs) {
    const graph_value *own = &c->own->where.graph->values[id],
                      *original = &c->resident->where.graph->values[theirs];
    const hot_slots *slots = &c->layer->slots;
    bool is_stack = op == OP_EXPERT_MATMUL, in_slots = is_stack && c->which == HITS;
    if (own->role != ROLE_WEIGHT || own->source != original->source ||
        own->type != original->type || own->rows.fixed != original->rows.fixed ||
        own->cols != original->cols || original->matrices != (is_stack ? slots->experts : 1) ||
        own->matrices != (in_slots ? slots->count : original->matrices))
        return false;
    if (c->which == HITS)
        return c->own->streams[id].twin == NO_VALUE && id >= c->layer->first_weight &&
               id < c->layer->end_weight;
    return c->own->streams[id].twin == theirs &&
           c->own->layouts[id].kind == c->resident->layouts[theirs].kind &&
           c->own->layouts[id].bytes == c->resident->layouts[theirs].bytes;
}

static bool is_same_operand(const comparison *c, op_kind op, value_id id, value_id theirs) {
    const graph_value *original = &c->resident->where.graph->values[theirs];
    const hot_side *side = &c->layer->sides[c->which];
    if (original->role == ROLE_WEIGHT) return is_same_weight(c, op, id, theirs);
    if (theirs == c->layer->x) return op == OP_EXPERT_MATMUL && id == side->x;
    if (theirs == c->layer->ids)
        return id == (op == OP_EXPERT_MATMUL ? side->slots : side->experts);
    size_t maker = (size_t)original->producer - c->layer->first_node;
    return original->root == theirs && maker < c->layer->node_count - 1 &&
           id == c->own->where.graph->nodes[c->first_node + maker].result;
}

static bool is_same_node(const comparison *c, size_t index) {
    const graph *g = c->own->where.graph, *whole = c->resident->where.graph;
    const graph_node *node = &g->nodes[c->first_node + index],
                     *original = &whole->nodes[c->layer->first_node + index];
    bool same =
        node->op == original->op && node->operand_count == original->operand_count &&
        node->factor == original->factor && node->activation == original->activation &&
        node->take == original->take &&
        g->values[node->result].cols * whole->values[c->layer->ids].cols ==
            whole->values[original->result].cols &&
        place_of(&c->own->where, node->result) == (c->which == HITS ? c->layer->place : HOST);
    for (int j = 0; same && j < node->operand_count; j++)
        same = is_same_operand(c, node->op, node->operands[j], original->operands[j]);
    return same;
}

static keel_status check_side(const comparison *c, keel_error *err) {
    const graph *g = c->own->where.graph;
    size_t count = c->layer->node_count - 1;
    if (c->first_node + count > g->node_count ||
        c->layer->sides[c->which].y != g->nodes[c->first_node + count - 1].result)
        return REJECT("node %zu has no result there", c->layer->first_node + count - 1);
    for (size_t i = 0; i < count; i++)
        if (!is_same_node(c, i))
            return REJECT("node %zu is unlike its stand-in", c->layer->first_node + i);
    return KEEL_OK;
}

static keel_status check_replaced(const placement *where, const hot_layer *layer, keel_error *err) {
    const graph *g = where->graph;
    size_t end = layer->first_node + layer->node_count;
    const graph_node *first = &g->nodes[layer->first_node], *sum = &g->nodes[end - 1];
    bool is_leg = starts_leg(where, layer->first_node) && layer->place != HOST &&
                  place_of_node(where, layer->first_node) == HOST &&
                  (end == g->node_count || starts_leg(where, end));
    if (!is_leg || sum->op != OP_WEIGHTED_SUM || sum->operands[0] != sum[-1].result ||
        g->values[sum->result].cols != g->values[layer->x].cols ||
        g->values[sum->operands[1]].cols != g->values[layer->ids].cols ||
        g->values[sum->operands[1]].producer >= (int32_t)layer->first_node)
        return REJECT("the nodes from %zu are not a sum of the host's experts", layer->first_node);
    for (const graph_node *node = first; node < sum; node++)
        if (!value_is_private(&g->values[node->result],
                              (size_t)count_reads(g, first, layer->node_count, node->result)))
            return REJECT("it does not make %s, which is needed", g->values[node->result].name);
    return KEEL_OK;
}

keel_status verify_hot(const weight_set *resident, keel_error *err) {
    const hot_experts *hot = resident->hot;
    comparison c = {.resident = resident, .own = hot->weights};
    for (c.layer = hot->layers; c.layer < hot->layers + hot->layer_count; c.layer++) {
        TRY(check_replaced(&resident->where, c.layer, err));
        for (c.which = 0; c.which < SIDES; c.which++, c.first_node += c.layer->node_count - 1)
            TRY(check_side(&c, err));
    }
    return KEEL_OK;
}
