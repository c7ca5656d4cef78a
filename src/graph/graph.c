#include "graph/graph.h"

#include "base/alloc.h"

_Static_assert(OP_COUNT <= 32, "a weight_usage has one bit of a word for each operation");

void graph_free(graph *g) {
    if (!g) return;
    mem_free(g->values);
    mem_free(g->nodes);
    mem_free(g);
}

const char *op_name(op_kind op) {
    static const char *const names[OP_COUNT] = {
        [OP_GATHER] = "gather",
        [OP_MATMUL] = "matmul",
        [OP_RMS_NORM] = "rms_norm",
        [OP_ADD] = "add",
        [OP_MUL] = "mul",
        [OP_SCALE] = "scale",
        [OP_SOFT_CAP] = "soft_cap",
        [OP_GLU] = "glu",
        [OP_ROPE_TABLE] = "rope_table",
        [OP_ROPE] = "rope",
        [OP_STORE_KEYS] = "store_keys",
        [OP_STORE_VALUES] = "store_values",
        [OP_ATTENTION] = "attention",
        [OP_TOP_K] = "top_k",
        [OP_SOFTMAX_AT] = "softmax_at",
        [OP_EXPERT_MATMUL] = "expert_matmul",
        [OP_WEIGHTED_SUM] = "weighted_sum",
        [OP_LAYER_NORM] = "layer_norm",
        [OP_ACTIVATE] = "activate",
        [OP_SNAKE] = "snake",
        [OP_CONV] = "conv",
        [OP_SHORT_CONV] = "short_conv",
        [OP_SLICE] = "slice",
        [OP_CONCAT] = "concat",
        [OP_SUM_HEADS] = "sum_heads",
        [OP_TAKE] = "take",
        [OP_POSITION_SCALE] = "position_scale",
        [OP_CAUSAL_CONV] = "causal_conv",
        [OP_SCAN] = "scan",
        [OP_TOP_BLOCKS] = "top_blocks",
        [OP_HADAMARD] = "hadamard",
        [OP_COPY] = "copy",
    };
    return names[op];
}

symbol_sizes graph_with_multiples(const graph *g, symbol_sizes sizes) {
    for (size_t i = 0; i < g->symbol_count; i++) {
        symbol_multiple rule = g->multiples[i];
        if (rule.factor && !checked_mul(sizes.of[rule.base], rule.factor, &sizes.of[i]))
            sizes.of[i] = SIZE_MAX;
    }
    return sizes;
}
