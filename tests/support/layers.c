#include "support/layers.h"

#include <math.h>

sequence_inputs sample_sequence(sample *s, row_count tokens) {
    size_t count = s->b.made.bounds.of[tokens.symbol];
    sequence_inputs made = {.pages = ceil_div(count, PAGE_TOKENS) + 1};
    attention_context *context = &made.context;
    made.slots = sample_ids(s, tokens, 1, 1);
    context->positions = sample_ids(s, tokens, 1, 1);
    context->sequences = sample_ids(s, tokens, 1, 1);
    context->lengths = sample_ids(s, fixed_rows(1), 1, 1);
    context->pages = sample_ids(s, fixed_rows(1), made.pages, 1);
    int32_t *pages = ids_of(s, context->pages);
    for (size_t i = 0; i < made.pages; i++) pages[i] = (int32_t)i;
    sample_shuffle(s, pages, made.pages);
    for (int32_t i = 0; (size_t)i < count; i++) {
        ids_of(s, context->positions)[i] = i;
        ids_of(s, made.slots)[i] = pages[i / PAGE_TOKENS] * PAGE_TOKENS + i % PAGE_TOKENS;
    }
    *ids_of(s, context->lengths) = (int32_t)count;
    return made;
}

static size_t cols_of(const sample *s, value_id x) {
    return s->b.made.values[x].cols;
}

static value_id norm(sample *s, value_id x, size_t group) {
    return build_rms_norm(&s->b, x, sample_vector(s, group, 1), 1e-5f);
}

static value_id project(sample *s, value_id x, tensor_type type, size_t rows, bool bias) {
    value_id y = build_matmul(&s->b, sample_weight(s, type, rows, cols_of(s, x)), x);
    return bias ? build_add(&s->b, y, sample_vector(s, rows, 0)) : y;
}

static value_id rotate(sample *s, value_id x, value_id table, const layer_shape *shape) {
    if (shape->head_norms) x = norm(s, x, shape->head_size);
    return build_rope(&s->b, x, table, shape->head_size, shape->pairing);
}

static value_id add_residual(sample *s, value_id x, value_id y, const layer_shape *shape) {
    if (shape->post_norms) y = norm(s, y, cols_of(s, y));
    return sample_pick(s, 2) ? build_add(&s->b, x, y) : build_add(&s->b, y, x);
}

value_id sample_attention_block(sample *s, value_id x, const layer_shape *shape,
                                const sequence_inputs *inputs) {
    builder *b = &s->b;
    size_t size = shape->head_size, kv_cols = shape->kv_heads * size;
    attention_context context = inputs->context;
    context.keys = build_kv_state(b, "keys", shape->kv_type, inputs->pages, kv_cols);
    context.values = build_kv_state(b, "values", shape->kv_type, inputs->pages, kv_cols);
    value_id table = build_rope_table(b, context.positions, sample_vector(s, size / 2, 0.5f), 1);
    value_id normed = norm(s, x, cols_of(s, x));
    value_id q = project(s, normed, shape->type, shape->heads * size, shape->biases);
    value_id k = project(s, normed, shape->type, kv_cols, shape->biases);
    value_id v = project(s, normed, shape->type, kv_cols, shape->biases);
    q = rotate(s, q, table, shape);
    k = rotate(s, k, table, shape);
    build_store_keys(b, context.keys, k, inputs->slots, size);
    build_store_values(b, context.values, v, inputs->slots, size);
    attention_settings settings = {shape->heads, shape->kv_heads, 1 / sqrtf((float)size),
                                   .causal = true, .window = shape->window};
    value_id mixed = build_attention(b, q, &context, &settings);
    return add_residual(s, x, project(s, mixed, shape->type, cols_of(s, x), false), shape);
}

static value_id mix_experts(sample *s, value_id x, const layer_shape *shape) {
    builder *b = &s->b;
    size_t width = cols_of(s, x), count = shape->experts;
    value_id scores = project(s, x, TYPE_F32, count, false);
    value_id ids = build_top_k(b, scores, 2);
    value_id shares = build_softmax_at(b, scores, ids);
    value_id gate =
        build_expert_matmul(b, sample_experts(s, shape->type, count, shape->hidden, width), x, ids);
    value_id up =
        build_expert_matmul(b, sample_experts(s, shape->type, count, shape->hidden, width), x, ids);
    value_id hidden = build_glu(b, gate, up, shape->activation);
    value_id down = build_expert_matmul(
        b, sample_experts(s, shape->type, count, width, shape->hidden), hidden, ids);
    return build_weighted_sum(b, down, shares);
}

value_id sample_feed_forward_block(sample *s, value_id x, const layer_shape *shape) {
    value_id normed = norm(s, x, cols_of(s, x));
    if (shape->experts) return add_residual(s, x, mix_experts(s, normed, shape), shape);
    value_id gate = project(s, normed, shape->type, shape->hidden, false);
    value_id up = project(s, normed, shape->type, shape->hidden, false);
    value_id hidden = build_glu(&s->b, gate, up, shape->activation);
    return add_residual(s, x, project(s, hidden, shape->type, cols_of(s, x), false), shape);
}

decoder sample_decoder(sample *s, const layer_shape *shape, size_t width, size_t layers,
                       size_t tokens) {
    enum { VOCABULARY = 75 };
    row_count rows = build_symbol(&s->b, tokens);
    decoder made = {.inputs = sample_sequence(s, rows)};
    made.ids = sample_ids(s, rows, 1, VOCABULARY);
    value_id table = sample_weight(s, shape->type, VOCABULARY, width);
    value_id x = build_gather(&s->b, table, made.ids);
    x = build_scale(&s->b, x, sqrtf((float)width));
    for (size_t i = 0; i < layers; i++) {
        x = sample_attention_block(s, x, shape, &made.inputs);
        x = sample_feed_forward_block(s, x, shape);
    }
    made.logits = sample_output(s, build_matmul(&s->b, table, norm(s, x, width)));
    return made;
}
