/* One node with its operands' addresses, and what the files of loops share. */
#pragma once

#include <math.h>

#include "graph/graph.h"

typedef struct {
    uint8_t *data;
    tensor_type type;
    size_t matrices, rows, cols, stride;
} reference_matrix;

typedef struct {
    const graph_node *node;
    reference_matrix out, in[MAX_OPERANDS];
    float *scratch;
} reference_call;

static inline uint8_t *row_of(const reference_matrix *matrix, size_t row) {
    return matrix->data + row * matrix->stride;
}

static inline float *floats(const reference_matrix *matrix, size_t row) {
    return (float *)row_of(matrix, row);
}

static inline int32_t *ints(const reference_matrix *matrix, size_t row) {
    return (int32_t *)row_of(matrix, row);
}

static inline bool is_below(int64_t index, size_t count) {
    return index >= 0 && (uint64_t)index < count;
}

static inline double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

static inline double soft_cap(double x, double cap) {
    return cap * tanh(x / cap);
}

static inline double activate(activation_kind kind, double x) {
#define RETURN_IF_CHOSEN(name, computed, defined_as) \
    if (kind == ACTIVATION_##name) return defined_as;
    EACH_ACTIVATION(RETURN_IF_CHOSEN)
    return NAN;
}

static inline bool ranks_before(const float *x, int32_t a, int32_t b) {
    if (isnan(x[a]) || isnan(x[b])) return isnan(x[a]) && (!isnan(x[b]) || a < b);
    return x[a] > x[b] || (x[a] == x[b] && a < b);
}

/* Each computes one token, and is false if an index is out of range. */
bool reference_store(const reference_call *call, size_t t);
bool reference_attention(const reference_call *call, size_t t);
bool reference_short_conv(const reference_call *call, size_t t);
bool reference_top_blocks(const reference_call *call, size_t t);

/* The runs and marks have been checked. */
void reference_recurrent(const reference_call *call);
