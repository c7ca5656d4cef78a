/* The reference's operations, on host memory. */
#pragma once

#include "graph/graph.h"

typedef struct {
    uint8_t *data;
    tensor_type type;
    size_t matrices, rows, cols, stride;
} reference_matrix;

typedef struct {
    const graph_node *node;
    reference_matrix out, in[MAX_OPERANDS];
    float *scratch; /* room for one decoded row of a matmul's weight */
} reference_call;

/* False if an id, slot, sequence or page is out of range. */
bool reference_compute(const reference_call *call);
