/* Samples in the shape of a transformer. */
#pragma once

#include "support/sample.h"

typedef struct {
    tensor_type type, kv_type;
    size_t heads, kv_heads, head_size, hidden;
    size_t experts; /* zero for a dense layer; else two are chosen */
    size_t window;
    bool biases, head_norms, post_norms;
    activation_kind activation;
    rope_pairing pairing;
} layer_shape;

/* The inputs for one sequence whose row i is position i, on scattered pages. */
typedef struct {
    attention_context context; /* without its states */
    value_id slots;
    size_t pages;
} sequence_inputs;

sequence_inputs sample_sequence(sample *s, row_count tokens);

/* Each adds its result to x. */
value_id sample_attention_block(sample *s, value_id x, const layer_shape *shape,
                                const sequence_inputs *inputs);
value_id sample_feed_forward_block(sample *s, value_id x, const layer_shape *shape);

typedef struct {
    sequence_inputs inputs;
    value_id ids, logits;
} decoder;

/* Token ids to logits through `layers` layers, with the embedding tied to the head. */
decoder sample_decoder(sample *s, const layer_shape *shape, size_t width, size_t layers,
                       size_t tokens);
