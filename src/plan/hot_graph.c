#include "plan/hot_graph.h"

#include "base/alloc.h"
#include "graph/builder.h"

typedef struct {
    const graph *from;
    builder b;
    row_count rows[SIDES];
    value_id *made;              /* by value of `from`: its stand-in on the side in hand */
    hot_side inputs[MAX_PLACES]; /* the layers of one device share them */
} cloner;

/* Finding the layers */

static bool is_made_in(const graph *g, const hot_layer *layer, value_id id) {
    const graph_value *value = &g->values[id];
    return value->role == ROLE_TEMPORARY && value->root == id &&
           value->producer >= (int32_t)layer->first_node;
}

/* Whether a node does the same to each use, whatever the token's other uses are. */
static bool takes_uses_apart(const graph *g, const hot_layer *layer, const graph_node *node) {
    const value_id *in = node->operands;
    const graph_value *first = &g->values[in[0]];
    switch (node->op) {
    case OP_EXPERT_MATMUL:
        return in[2] == layer->ids && first->matrices == layer->slots.experts &&
               (in[1] == layer->x ? g->values[in[1]].cols == first->cols
                                  : is_made_in(g, layer, in[1]));
    case OP_GATHER:
    case OP_TAKE:
        return first->role == ROLE_WEIGHT && in[1] == layer->ids && node->take == TAKE_PLAIN;
    case OP_ADD:
    case OP_MUL:
    case OP_GLU:
        return is_made_in(g, layer, in[0]) && is_made_in(g, layer, in[1]);
    case OP_SCALE:
    case OP_ACTIVATE:
        return is_made_in(g, layer, in[0]);
    default:
        return false;
    }
}

/* `layer` has the nodes of one leg. False unless they are the host's, and just one set of experts.
 */
static bool read_layer(const placement *where, hot_layer *layer) {
    const graph *g = where->graph;
    const graph_node *first = &g->nodes[layer->first_node], *sum = first + layer->node_count - 1;
    if (place_of_node(where, layer->first_node) != HOST || !first->is_expert ||
        first->op != OP_EXPERT_MATMUL || sum->op != OP_WEIGHTED_SUM)
        return false;
    layer->x = first->operands[1];
    layer->ids = first->operands[2];
    layer->slots.experts = g->values[first->operands[0]].matrices;
    const value_id crossing[] = {layer->x, layer->ids, sum->operands[1]};
    for (size_t i = 0; i < COUNT_OF(crossing); i++)
        if (g->values[crossing[i]].root != crossing[i]) return false;
    for (const graph_node *node = first; node < sum; node++)
        if (!takes_uses_apart(g, layer, node)) return false;
    return sum->operands[0] == sum[-1].result &&
           g->values[sum->result].cols == g->values[layer->x].cols;
}

static keel_status find_layers(hot_experts *hot, const placement *where, const uint8_t *homes,
                               const size_t *slots, keel_error *err) {
    const graph *g = where->graph;
    for (size_t first = 0, end = 1, capacity = 0; first < g->node_count; first = end++) {
        while (end < g->node_count && !starts_leg(where, end)) end++;
        hot_layer layer = {
            .first_node = first, .node_count = end - first, .place = homes[g->nodes[first].layer]};
        if (!slots[layer.place] || !read_layer(where, &layer)) continue;
        layer.slots.count = MIN(slots[layer.place], layer.slots.experts);
        if (!RESERVE(hot->layers, capacity, hot->layer_count + 1))
            return FAIL_MEMORY(err, "the cache of experts");
        hot->layers[hot->layer_count++] = layer;
    }
    return KEEL_OK;
}

/* Building */

static value_id clone_weight(cloner *c, value_id id, size_t matrices) {
    const graph_value *weight = &c->from->values[id];
    return build_weight(&c->b, weight->name, weight->source, weight->type, matrices,
                        weight->rows.fixed, weight->cols);
}

static value_id clone_node(cloner *c, const graph_node *node, hot_side *side, row_count rows,
                           size_t matrices) {
    builder *b = &c->b;
    const value_id *in = node->operands;
    switch (node->op) {
    case OP_EXPERT_MATMUL:
        return build_expert_matmul(b, clone_weight(c, in[0], matrices), c->made[in[1]],
                                   side->slots);
    case OP_ADD:
        return build_add(b, c->made[in[0]], c->made[in[1]]);
    case OP_MUL:
        return build_mul(b, c->made[in[0]], c->made[in[1]]);
    case OP_GLU:
        return build_glu(b, c->made[in[0]], c->made[in[1]], node->activation);
    case OP_SCALE:
        return build_scale(b, c->made[in[0]], node->factor);
    case OP_ACTIVATE:
        return build_activate(b, c->made[in[0]], node->activation);
    default:
        break;
    }
    /* Biases and scales are small, so a GPU has those of every expert. */
    if (side->experts == NO_VALUE) side->experts = build_input(b, "experts", TYPE_I32, rows, 1);
    value_id table = clone_weight(c, in[0], 1);
    return node->op == OP_GATHER ? build_gather(b, table, side->experts)
                                 : build_take(b, table, side->experts, TAKE_PLAIN, node->epsilon);
}

static void add_side(cloner *c, hot_layer *layer, size_t which) {
    builder *b = &c->b;
    row_count rows = c->rows[which];
    size_t width = c->from->values[layer->x].cols;
    hot_side *side = &c->inputs[which == HITS ? layer->place : HOST];
    if (side->x == NO_VALUE || b->made.values[side->x].cols != width)
        side->x = build_input(b, "x", TYPE_F32, rows, width);
    if (side->slots == NO_VALUE) side->slots = build_input(b, "slots", TYPE_I32, rows, 1);
    c->made[layer->x] = side->x;
    const graph_node *first = &c->from->nodes[layer->first_node];
    for (const graph_node *node = first; node < first + layer->node_count - 1; node++)
        side->y = c->made[node->result] = clone_node(
            c, node, side, rows, which == HITS ? layer->slots.count : layer->slots.experts);
    build_output(b, which == HITS ? "hits" : "misses", side->y);
    layer->sides[which] = *side;
}

static void add_layers(cloner *c, hot_experts *hot) {
    size_t most_uses = 0, most_slots = 0;
    for (const hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++) {
        const graph_value *ids = &c->from->values[layer->ids];
        most_uses = MAX(most_uses, value_rows(ids, &c->from->bounds) * ids->cols);
        most_slots = MAX(most_slots, layer->slots.count);
    }
    /* With more hits than this, GPUs would take the kernels that are made for prompts. */
    c->rows[HITS] = build_symbol(&c->b, MIN(most_uses, 2 * most_slots));
    c->rows[MISSES] = build_symbol(&c->b, most_uses);
    for (size_t place = 0; place < MAX_PLACES; place++)
        c->inputs[place] = (hot_side){.x = NO_VALUE, .slots = NO_VALUE, .experts = NO_VALUE};
    for (hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++) {
        layer->first_weight = (value_id)c->b.made.value_count;
        add_side(c, layer, HITS);
        layer->end_weight = (value_id)c->b.made.value_count;
        add_side(c, layer, MISSES);
    }
}

keel_status hot_build(hot_experts *hot, const placement *resident, const uint8_t *homes,
                      const size_t *slots, keel_error *err) {
    TRY(find_layers(hot, resident, homes, slots, err));
    if (!hot->layer_count) return KEEL_OK;
    cloner c = {.from = resident->graph, .made = NEW_ARRAY(value_id, resident->graph->value_count)};
    if (!c.made) return FAIL_MEMORY(err, "the cache of experts");
    add_layers(&c, hot);
    mem_free(c.made);
    return builder_finish(&c.b, &hot->source, err);
}
