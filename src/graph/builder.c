#include "graph/building.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

#define REMEDY_SHAPE \
    "the model's settings do not fit together: if other programs run it, please report this"
#define REMEDY_SIZE "use a smaller context (-c), batch (-ub) or model"

/* Ids, slots and positions are I32, so no side may pass what they reach. */
#define MAX_SIDE ((size_t)INT32_MAX)

/* For all values together, at the bounds: sums of their sizes need no further checks. */
#define MAX_GRAPH_BYTES (SIZE_MAX / 4)

static bool failed(const builder *b) {
    return b->error.status != KEEL_OK;
}

static value_id out_of_memory(builder *b) {
    (void)FAIL_MEMORY(&b->error, "the graph");
    return NO_VALUE;
}

value_id builder_refuse(builder *b, const char *what, const char *rule, const value_id *values,
                        int count) {
    char shapes[MAX_OPERANDS * 128] = "";
    for (int i = 0; i < count; i++) {
        const graph_value *value = &b->made.values[values[i]];
        size_t used = strlen(shapes);
        snprintf(shapes + used, sizeof shapes - used, "%s %s %s [%s%zu, %zu]", i ? "," : "; got",
                 value->name, type_name(value->type),
                 value->rows.symbol == NO_SYMBOL ? "" : "up to ",
                 value_rows(value, &b->made.bounds), value->cols);
    }
    error_set(&b->error, KEEL_ERROR_ARGUMENT, REMEDY_SHAPE, "%s needs %s%s", what, rule, shapes);
    return NO_VALUE;
}

bool builder_accepts(builder *b, const char *what, const value_id *values, int count) {
    for (int i = 0; i < count && !failed(b); i++)
        if (values[i] < 0 || (size_t)values[i] >= b->made.value_count)
            builder_refuse(b, what, "values of this graph", NULL, 0);
    return !failed(b);
}

static value_id append_value(builder *b, const graph_value *value) {
    graph *g = &b->made;
    if (g->value_count == MAX_SIDE || !RESERVE(g->values, b->value_capacity, g->value_count + 1))
        return out_of_memory(b);
    g->values[g->value_count] = *value;
    return (value_id)g->value_count++;
}

static value_id add_root(builder *b, const char *name, graph_value value) {
    if (failed(b)) return NO_VALUE;
    const type_info *type = type_info_of(value.type);
    symbol_id symbol = value.rows.symbol;
    if (!type) return builder_refuse(b, name, "a type that keel knows", NULL, 0);
    if (symbol != NO_SYMBOL && (symbol < 0 || (size_t)symbol >= b->made.symbol_count))
        return builder_refuse(b, name, "a symbol of this graph", NULL, 0);
    size_t rows = value_rows(&value, &b->made.bounds);
    if (!value.cols || !value.matrices || (symbol == NO_SYMBOL && !rows))
        return builder_refuse(b, name, "sizes above zero", NULL, 0);
    if (rows > MAX_SIDE || value.cols > MAX_SIDE || value.matrices > MAX_SIDE) {
        error_set(&b->error, KEEL_ERROR_LIMIT, REMEDY_SIZE,
                  "%s is too large: it is %zu by %zu by %zu, and the limit for a side is %zu", name,
                  value.matrices, rows, value.cols, MAX_SIDE);
        return NO_VALUE;
    }
    if (value.cols % (size_t)type->scheme.block_weights)
        return builder_refuse(b, name, "rows of whole blocks of its type", NULL, 0);

    snprintf(value.name, sizeof value.name, "%s", name);
    if (symbol != NO_SYMBOL) value.rows.fixed = 0;
    value.root = (value_id)b->made.value_count;
    value.stride = type_row_bytes(value.type, value.cols);
    return append_value(b, &value);
}

static graph_value matrix(value_role role, tensor_type type, row_count rows, size_t cols) {
    return (graph_value){.role = role,
                         .type = type,
                         .rows = rows,
                         .cols = cols,
                         .matrices = 1,
                         .source = -1,
                         .producer = -1};
}

value_id builder_add_node(builder *b, graph_node node) {
    graph *g = &b->made;
    if (g->node_count == MAX_SIDE || !RESERVE(g->nodes, b->node_capacity, g->node_count + 1))
        return out_of_memory(b);
    for (int i = 0; i < node.operand_count; i++)
        g->values[g->values[node.operands[i]].root].readers++;
    node.layer = b->layer;
    node.is_expert = b->is_expert;
    g->nodes[g->node_count++] = node;
    return node.result;
}

value_id builder_add_result(builder *b, graph_node node, tensor_type type, row_count rows,
                            size_t cols) {
    graph_value result = matrix(ROLE_TEMPORARY, type, rows, cols);
    result.producer = (int32_t)b->made.node_count;
    char name[sizeof result.name];
    snprintf(name, sizeof name, "%s#%d", op_name(node.op), result.producer);
    node.result = add_root(b, name, result);
    return failed(b) ? NO_VALUE : builder_add_node(b, node);
}

static keel_status check_total_size(const graph *g, keel_error *err) {
    size_t total = 0;
    for (size_t i = 0; i < g->value_count; i++) {
        const graph_value *value = &g->values[i];
        size_t bytes;
        if (!checked_mul(value_rows(value, &g->bounds) * value->matrices, value->stride, &bytes) ||
            !checked_add(total, bytes, &total) || total > MAX_GRAPH_BYTES)
            return FAIL(err, KEEL_ERROR_LIMIT, REMEDY_SIZE,
                        "%s is too large: with it the graph passes all addressable memory",
                        value->name);
    }
    return KEEL_OK;
}

keel_status builder_finish(builder *b, graph **g, keel_error *err) {
    *g = NULL;
    if (!failed(b) && check_total_size(&b->made, &b->error) == KEEL_OK) {
        *g = NEW(graph);
        if (!*g) out_of_memory(b);
    }
    keel_status status = b->error.status;
    if (*g) {
        **g = b->made;
    } else {
        *err = b->error;
        mem_free(b->made.values);
        mem_free(b->made.nodes);
    }
    *b = (builder){0};
    return status;
}

row_count build_symbol(builder *b, size_t bound) {
    graph *g = &b->made;
    if (!failed(b) && g->symbol_count == MAX_SYMBOLS)
        builder_refuse(b, "a graph", "fewer symbols", NULL, 0);
    if (failed(b)) return fixed_rows(0);
    g->bounds.of[g->symbol_count] = bound;
    return (row_count){(symbol_id)g->symbol_count++, 0};
}

/* A product that overflows is refused with the first value that has so many rows. */
static size_t times(size_t a, size_t b) {
    size_t product;
    return checked_mul(a, b, &product) ? product : SIZE_MAX;
}

row_count build_multiple(builder *b, row_count rows, size_t factor) {
    graph *g = &b->made;
    if (!failed(b) &&
        (!factor || (rows.symbol != NO_SYMBOL && (size_t)rows.symbol >= g->symbol_count)))
        builder_refuse(b, "a multiple", "a symbol of this graph, and a factor above zero", NULL, 0);
    if (failed(b)) return fixed_rows(0);
    if (rows.symbol == NO_SYMBOL) return fixed_rows(times(rows.fixed, factor));
    if (factor == 1) return rows;
    symbol_multiple rule = g->multiples[rows.symbol];
    rule = rule.factor ? (symbol_multiple){rule.base, times(rule.factor, factor)}
                       : (symbol_multiple){rows.symbol, factor};
    for (size_t i = 0; i < g->symbol_count; i++)
        if (g->multiples[i].factor == rule.factor && g->multiples[i].base == rule.base)
            return (row_count){(symbol_id)i, 0};
    row_count made = build_symbol(b, times(g->bounds.of[rule.base], rule.factor));
    if (!failed(b)) g->multiples[made.symbol] = rule;
    return made;
}

value_id build_weight(builder *b, const char *name, int32_t source, tensor_type type,
                      size_t matrices, size_t rows, size_t cols) {
    if (!failed(b) && (source < 0 || type == TYPE_I32))
        return builder_refuse(b, name, "a source, and a type that holds real numbers", NULL, 0);
    graph_value weight = matrix(ROLE_WEIGHT, type, fixed_rows(rows), cols);
    weight.matrices = matrices;
    weight.source = source;
    return add_root(b, name, weight);
}

value_id build_input(builder *b, const char *name, tensor_type type, row_count rows, size_t cols) {
    if (!failed(b) && type != TYPE_F32 && type != TYPE_I32)
        return builder_refuse(b, name, "to be F32 or I32", NULL, 0);
    return add_root(b, name, matrix(ROLE_INPUT, type, rows, cols));
}

value_id build_kv_state(builder *b, const char *name, tensor_type type, size_t pages, size_t cols) {
    if (!failed(b) && type != TYPE_F32 && type != TYPE_F16 && type != TYPE_Q8_0 &&
        type != TYPE_Q4_0 && type != TYPE_Q4_1)
        return builder_refuse(b, name, "to be F32, F16, Q8_0, Q4_0 or Q4_1", NULL, 0);
    return add_root(b, name, matrix(ROLE_STATE, type, fixed_rows(times(pages, PAGE_TOKENS)), cols));
}

value_id builder_add_state(builder *b, const char *name, state_kind kind, size_t rows,
                           size_t cols) {
    graph_value state = matrix(ROLE_STATE, TYPE_F32, fixed_rows(rows), cols);
    state.state = kind;
    return add_root(b, name, state);
}

void build_output(builder *b, const char *name, value_id value) {
    if (!builder_accepts(b, name, &value, 1)) return;
    graph_value *values = b->made.values;
    if (values[value].role != ROLE_TEMPORARY || values[value].root != value) {
        builder_refuse(b, name, "a node's whole result that is not yet an output", &value, 1);
        return;
    }
    snprintf(values[value].name, sizeof values[value].name, "%s", name);
    for (size_t i = (size_t)value; i < b->made.value_count; i++)
        if (values[i].root == value) values[i].role = ROLE_OUTPUT;
}

/* Starts `view` as a copy of x. */
static bool start_view(builder *b, value_id x, graph_value *view) {
    if (!builder_accepts(b, "a view", &x, 1)) return false;
    *view = b->made.values[x];
    view->readers = 0;
    if (view->role == ROLE_WEIGHT || view->role == ROLE_STATE)
        builder_refuse(b, "a view", "a value that is neither a weight nor a state", &x, 1);
    return !failed(b);
}

static bool is_part_of(size_t first, size_t count, size_t whole) {
    return count && count <= whole && first <= whole - count;
}

value_id build_view_cols(builder *b, value_id x, size_t first, size_t count) {
    graph_value view;
    if (!start_view(b, x, &view)) return NO_VALUE;
    if (!is_part_of(first, count, view.cols))
        return builder_refuse(b, "a view", "columns inside its value", &x, 1);
    view.offset += type_row_bytes(view.type, first);
    view.cols = count;
    return append_value(b, &view);
}

value_id build_view_rows(builder *b, value_id x, size_t first, size_t count) {
    graph_value view;
    if (!start_view(b, x, &view)) return NO_VALUE;
    if (view.rows.symbol != NO_SYMBOL || !is_part_of(first, count, view.rows.fixed))
        return builder_refuse(b, "a view", "rows inside a fixed count", &x, 1);
    view.offset += first * view.stride;
    view.rows.fixed = count;
    return append_value(b, &view);
}
