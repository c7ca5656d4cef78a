/* Builds a graph, checking each operation's shapes. The first error is sticky: later calls do
 * nothing and return NO_VALUE, and builder_finish reports it.
 *
 * Back ends fuse only neighbouring nodes, and C leaves the order of arguments open, so give each
 * operation a statement of its own. */
#pragma once

#include "base/error.h"
#include "graph/graph.h"

typedef struct {
    graph made;
    size_t value_capacity, node_capacity;
    uint32_t layer; /* of the nodes to come; the caller raises it as it goes */
    bool is_expert; /* they are the experts' work, from the first product to the weighted sum */
    keel_error error;
} builder; /* start from {0} */

/* Hands over the graph, or frees it and returns the first error. */
keel_status builder_finish(builder *b, graph **g, keel_error *err);

static inline row_count fixed_rows(size_t count) {
    return (row_count){NO_SYMBOL, count};
}

/* A row count that varies from zero to `bound`. */
row_count build_symbol(builder *b, size_t bound);

/* `factor` times as many rows. Equal multiples of one symbol are the same row count. */
row_count build_multiple(builder *b, row_count rows, size_t factor);

value_id build_weight(builder *b, const char *name, int32_t source, tensor_type type,
                      size_t matrices, size_t rows, size_t cols);
value_id build_input(builder *b, const char *name, tensor_type type, row_count rows, size_t cols);
value_id build_kv_state(builder *b, const char *name, tensor_type type, size_t pages, size_t cols);

/* Makes a node's result an output. */
void build_output(builder *b, const char *name, value_id value);

/* Views of F32 and I32 values other than weights and states. Rows need a fixed count. */
value_id build_view_cols(builder *b, value_id x, size_t first, size_t count);
value_id build_view_rows(builder *b, value_id x, size_t first, size_t count);

/* One for each op_kind, which gives the shapes. */
value_id build_gather(builder *b, value_id table, value_id ids);
value_id build_matmul(builder *b, value_id weight, value_id x);
value_id build_rms_norm(builder *b, value_id x, value_id gain, float epsilon);
value_id build_add(builder *b, value_id x, value_id y);
value_id build_mul(builder *b, value_id x, value_id y);
value_id build_scale(builder *b, value_id x, float factor);
value_id build_soft_cap(builder *b, value_id x, float cap);
value_id build_glu(builder *b, value_id gate, value_id up, activation_kind activation);
value_id build_rope_table(builder *b, value_id positions, value_id frequencies, float factor);
value_id build_rope(builder *b, value_id x, value_id table, size_t head_size, rope_pairing pairing);
void build_store_keys(builder *b, value_id state, value_id x, value_id slots, size_t head_size);
void build_store_values(builder *b, value_id state, value_id x, value_id slots, size_t head_size);
value_id build_top_k(builder *b, value_id x, size_t k);
value_id build_softmax_at(builder *b, value_id x, value_id ids);
value_id build_expert_matmul(builder *b, value_id weight, value_id x, value_id ids);
value_id build_weighted_sum(builder *b, value_id x, value_id weights);
value_id build_layer_norm(builder *b, value_id x, value_id gain, value_id bias, float epsilon);
value_id build_activate(builder *b, value_id x, activation_kind activation);
value_id build_snake(builder *b, value_id x, value_id frequency, value_id gain);
value_id build_conv(builder *b, value_id weight, value_id x, value_id bias,
                    const conv_settings *settings);

typedef struct {
    value_id keys, values, positions, sequences, lengths, pages;
    value_id extra; /* read only if the settings have sinks or a block_size */
} attention_context;

/* With a latent_size, context->values is not read. */
value_id build_attention(builder *b, value_id queries, const attention_context *context,
                         const attention_settings *settings);

/* The history is context->values, stored with `head_size`. It reads neither keys nor lengths. */
value_id build_short_conv(builder *b, value_id weights, const attention_context *context,
                          size_t head_size);

/* The keys are context->values, as for build_short_conv. */
value_id build_top_blocks(builder *b, value_id queries, const attention_context *context,
                          size_t block_size, size_t k);

/* Columns [first, first + size) of each of x's heads; and the whole row, so many times over. */
value_id build_slice_heads(builder *b, value_id x, size_t heads, size_t first, size_t size);
value_id build_repeat(builder *b, value_id x, size_t times);

value_id build_concat(builder *b, value_id x, value_id y, size_t heads);
value_id build_sum_heads(builder *b, value_id x, size_t heads);
value_id build_hadamard(builder *b, value_id x, size_t head_size);
value_id build_top_k_in_groups(builder *b, value_id x, size_t k, group_settings groups);
value_id build_take(builder *b, value_id x, value_id ids, take_kind kind, float epsilon);
value_id build_position_scale(builder *b, value_id positions, float factor, size_t period);

/* I32 [T, heads] with 0, 1, 2... in each row, where x is any F32 value of T rows. With these ids,
 * build_expert_matmul gives each head its own matrix. One result can serve all layers. */
value_id build_head_numbers(builder *b, value_id x, size_t heads);

typedef struct {
    value_id runs, marks;
    size_t slots, log_rows;
} recurrent_context;

typedef struct {
    value_id queries, keys, values, decays, rates;
} scan_inputs;

/* Each makes its own two states. The bias may be NO_VALUE; only the delta rule reads epsilon. */
value_id build_causal_conv(builder *b, value_id x, value_id weights, value_id bias, size_t dilation,
                           activation_kind activation, const recurrent_context *context);
value_id build_scan(builder *b, const scan_inputs *inputs, const scan_settings *settings,
                    float epsilon, const recurrent_context *context);
