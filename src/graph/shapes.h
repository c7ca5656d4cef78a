/* What the files of shape rules share. */
#pragma once

#include "graph/building.h"

#define OPERANDS(...) \
    .operands = {__VA_ARGS__}, .operand_count = (int)COUNT_OF(((value_id[]){__VA_ARGS__}))

/* Looks up a node's operands. The pointers last until a value is added. */
static inline bool look_up(builder *b, const graph_node *node, const graph_value **in) {
    if (!builder_accepts(b, op_name(node->op), node->operands, node->operand_count)) return false;
    for (int i = 0; i < node->operand_count; i++) in[i] = &b->made.values[node->operands[i]];
    return true;
}

static inline value_id refuse(builder *b, const graph_node *node, const char *rule) {
    return builder_refuse(b, op_name(node->op), rule, node->operands, node->operand_count);
}

static inline value_id add_floats(builder *b, const graph_node *node, row_count rows, size_t cols) {
    return builder_add_result(b, *node, TYPE_F32, rows, cols);
}

static inline bool is_floats(const graph_value *value) {
    return value->type == TYPE_F32 && value->matrices == 1 && value->role != ROLE_STATE;
}

static inline bool is_matrix_weight(const graph_value *value) {
    return value->role == ROLE_WEIGHT && value->matrices == 1;
}

static inline bool is_id_column(const graph_value *value) {
    return value->type == TYPE_I32 && value->cols == 1;
}

static inline bool same_rows(const graph_value *a, const graph_value *b) {
    return a->rows.symbol == b->rows.symbol && a->rows.fixed == b->rows.fixed;
}

static inline bool is_choice_for(const graph_value *ids, const graph_value *x) {
    return ids->type == TYPE_I32 && ids->cols <= MAX_TOP_K && same_rows(ids, x);
}

static inline bool splits_into_heads(const graph_value *value, size_t head_size) {
    return head_size && head_size <= MAX_HEAD_SIZE && value->cols % head_size == 0;
}

static inline bool is_vector_of(const graph_value *value, size_t cols) {
    return is_floats(value) && value_is_one_row(value) && value->cols == cols;
}
