#include "plan/verify_placement.h"

#define REJECT(...) FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, __VA_ARGS__)

static bool same_form(const graph_value *a, const graph_value *b) {
    return a->type == b->type && a->rows.symbol == b->rows.symbol &&
           a->rows.fixed == b->rows.fixed && a->cols == b->cols && a->matrices == b->matrices &&
           a->offset == b->offset && a->stride == b->stride && a->source == b->source;
}

static bool stands_for_its_origin(const placement *where, value_id id) {
    value_id from = where->sites[id].origin;
    bool is_original = (size_t)id < where->source->value_count;
    if ((size_t)from >= where->source->value_count || (is_original && from != id)) return false;
    const graph_value *value = &where->graph->values[id], *origin = &where->source->values[from];
    if (!same_form(value, origin) || where->sites[value->root].origin != origin->root) return false;
    if (is_original) return value->role == origin->role && value->root == origin->root;
    return origin->role != ROLE_STATE &&
           value->role == (origin->role == ROLE_OUTPUT ? ROLE_TEMPORARY : origin->role);
}

static keel_status check_value(const placement *where, value_id id, keel_error *err) {
    const graph_value *value = &where->graph->values[id];
    size_t place = place_of(where, id);
    if (place >= MAX_PLACES || !where->devices[place])
        return REJECT("%s is on no device", value->name);
    if (place != place_of(where, value->root))
        return REJECT("a view of %s is on another device than its memory", value->name);
    if (!stands_for_its_origin(where, id))
        return REJECT("%s is unlike the value that it stands for", value->name);
    return KEEL_OK;
}

static keel_status check_copy(const placement *where, size_t index, keel_error *err) {
    const graph_node *node = &where->graph->nodes[index];
    value_id from = node->operands[0], to = node->result;
    const graph_value *values = where->graph->values;
    if (node->operand_count != 1 || values[from].root != from || values[to].root != to ||
        values[to].role != ROLE_TEMPORARY || where->sites[from].origin != where->sites[to].origin)
        return REJECT("node %zu does not copy a whole value to its stand-in", index);
    return KEEL_OK;
}

static keel_status check_node(const placement *where, size_t index, const graph_node *original,
                              keel_error *err) {
    const graph_node *node = &where->graph->nodes[index];
    bool same = node->op == original->op && node->result == original->result &&
                node->operand_count == original->operand_count;
    for (int j = 0; same && j < node->operand_count; j++) {
        value_id operand = node->operands[j];
        if (place_of(where, operand) != place_of_node(where, index))
            return REJECT("node %zu reads %s on another device", index,
                          where->graph->values[operand].name);
        same = where->sites[operand].origin == original->operands[j];
    }
    return same ? KEEL_OK : REJECT("node %zu is not the next of the source graph", index);
}

keel_status verify_placement(const placement *where, keel_error *err) {
    const graph *g = where->graph, *source = where->source;
    if (!where->sites) return g == source ? KEEL_OK : REJECT("its values have no devices");
    for (value_id id = 0; (size_t)id < g->value_count; id++) TRY(check_value(where, id, err));
    size_t next = 0;
    for (size_t i = 0; i < g->node_count; i++) {
        if (g->nodes[i].op == OP_COPY)
            TRY(check_copy(where, i, err));
        else if (next++ < source->node_count)
            TRY(check_node(where, i, &source->nodes[next - 1], err));
    }
    return next == source->node_count
               ? KEEL_OK
               : REJECT("it has %zu nodes of its source's %zu", next, source->node_count);
}
