#include "device/sample_graph.h"

#include "graph/builder.h"

enum { TOKENS = 512, FEW = 8, WIDTH = 4096, PAGES = 128, EXPERTS = 32, EXPERTS_USED = 4 };

typedef struct {
    builder b;
    int32_t weight_count;
    value_id x, ids, slots;
    attention_context context;
    recurrent_context recurrent;
} sample;

static value_id add_weight(sample *s, tensor_type type, size_t matrices, size_t rows, size_t cols) {
    return build_weight(&s->b, "weight", s->weight_count++, type, matrices, rows, cols);
}

static value_id add_row(sample *s, size_t cols) {
    return add_weight(s, TYPE_F32, 1, 1, cols);
}

static value_id multiply(sample *s, tensor_type type, size_t rows, value_id x) {
    return build_matmul(&s->b, add_weight(s, type, 1, rows, WIDTH), x);
}

static value_id normalize(sample *s) {
    return build_rms_norm(&s->b, s->x, add_row(s, WIDTH), 1e-5f);
}

static void use_type(sample *s, tensor_type type) {
    value_id looked_up = build_gather(&s->b, add_weight(s, type, 1, WIDTH, WIDTH), s->ids);
    s->x = build_add(&s->b, s->x, multiply(s, type, WIDTH, looked_up));
}

/* The values' weight has a type of its own, as in a Q4_K_M file. */
static void attend(sample *s, size_t head_size, size_t group, tensor_type cache_type) {
    builder *b = &s->b;
    attention_context context = s->context;
    size_t heads = WIDTH / head_size, kv_width = WIDTH / group;
    context.keys = build_kv_state(b, "keys", cache_type, PAGES, kv_width);
    context.values = build_kv_state(b, "values", cache_type, PAGES, kv_width);
    value_id table = build_rope_table(b, context.positions, add_row(s, head_size / 2), 1);
    value_id normed = normalize(s);
    value_id q = multiply(s, TYPE_Q4_K, WIDTH, normed);
    value_id k = multiply(s, TYPE_Q4_K, kv_width, normed);
    value_id v = multiply(s, TYPE_Q6_K, kv_width, normed);
    q = build_rope(b, q, table, head_size, ROPE_HALVES);
    k = build_rope(b, k, table, head_size, ROPE_HALVES);
    build_store_keys(b, context.keys, k, s->slots, head_size);
    build_store_values(b, context.values, v, s->slots, head_size);
    attention_settings settings = {heads, heads / group, 1, .causal = true};
    s->x = build_add(b, s->x, build_attention(b, q, &context, &settings));
}

/* As DeepSeek's: one head of keys, whose first columns are the values. */
static void attend_to_latents(sample *s, tensor_type cache_type) {
    builder *b = &s->b;
    attention_context context = s->context;
    attention_settings settings = {8, 1, 1, .causal = true, .latent_size = MAX_HEAD_SIZE};
    value_id key = build_view_cols(b, s->x, 0, MAX_KEY_SIZE);
    context.keys = build_kv_state(b, "keys", cache_type, PAGES, MAX_KEY_SIZE);
    build_store_keys(b, context.keys, key, s->slots, MAX_KEY_SIZE);
    s->x = build_attention(b, build_repeat(b, key, settings.heads), &context, &settings);
}

static void attend_to_blocks(sample *s) {
    enum { INDEX_SIZE = 128, HEAD_SIZE = 256 };
    builder *b = &s->b;
    attention_context context = s->context;
    attention_settings settings = {WIDTH / HEAD_SIZE, 1, 1, .causal = true, .block_size = 4};
    context.values = build_kv_state(b, "index", TYPE_F16, PAGES, INDEX_SIZE);
    context.extra = build_top_blocks(b, s->x, &context, settings.block_size, 512);
    context.keys = build_kv_state(b, "keys", TYPE_F16, PAGES, HEAD_SIZE);
    context.values = build_kv_state(b, "values", TYPE_F16, PAGES, HEAD_SIZE);
    s->x = build_attention(b, s->x, &context, &settings);
}

static void use_recurrence(sample *s, size_t key_size, bool delta_rule) {
    builder *b = &s->b;
    scan_settings settings = {.heads = 32, .key_heads = 8, .delta_rule = delta_rule};
    value_id x = build_causal_conv(b, s->x, add_row(s, (size_t)4 * WIDTH), NO_VALUE, 1,
                                   ACTIVATION_SILU, &s->recurrent);
    value_id keys = build_view_cols(b, x, 0, settings.key_heads * key_size);
    value_id gates = build_sum_heads(b, x, settings.heads);
    s->x =
        build_scan(b, &(scan_inputs){keys, keys, x, gates, gates}, &settings, 1e-6f, &s->recurrent);
}

static void use_experts(sample *s) {
    builder *b = &s->b;
    value_id scores = multiply(s, TYPE_F32, EXPERTS, s->x);
    value_id chosen = build_top_k(b, scores, EXPERTS_USED);
    value_id shares = build_softmax_at(b, scores, chosen);
    for (take_kind kind = TAKE_PLAIN; kind <= TAKE_SOFTMAX; kind++)
        shares = build_mul(b, shares, build_take(b, scores, chosen, kind, 0));
    value_id parts =
        build_expert_matmul(b, add_weight(s, TYPE_Q4_K, EXPERTS, WIDTH, WIDTH), s->x, chosen);
    s->x = build_weighted_sum(b, parts, shares);
}

static void use_row_operations(sample *s) {
    builder *b = &s->b;
    value_id gain = add_row(s, WIDTH), bias = add_row(s, WIDTH);
    value_id x = build_gather(b, s->x, s->ids);
    x = build_mul(b, x, normalize(s));
    x = build_scale(b, x, 2);
    x = build_hadamard(b, x, 128);
    x = build_mul(b, x, build_position_scale(b, s->context.positions, 0.1f, 16384));
    value_id half = build_slice_heads(b, x, 32, 0, 64);
    x = build_concat(b, half, half, 32);
    x = build_soft_cap(b, x, 30);
    x = build_glu(b, x, s->x, ACTIVATION_SILU);
    x = build_layer_norm(b, x, gain, bias, 1e-5f);
    x = build_activate(b, x, ACTIVATION_GELU_TANH);
    x = build_snake(b, x, bias, gain);
    attention_context history = s->context;
    history.values = build_kv_state(b, "history", TYPE_F32, 1, WIDTH);
    build_store_values(b, history.values, x, s->slots, 128);
    x = build_short_conv(b, add_row(s, (size_t)3 * WIDTH), &history, 128);
    conv_settings settings = {.taps = 7, .dilation = 1, .padding = 3, .phases = 1};
    s->x =
        build_conv(b, add_weight(s, TYPE_F32, 1, WIDTH, settings.taps * WIDTH), x, bias, &settings);
}

keel_status sample_graph_build(graph **g, symbol_sizes plans[SAMPLE_PLANS], keel_error *err) {
    sample s = {0};
    builder *b = &s.b;
    row_count tokens = build_symbol(b, TOKENS);
    s.x = build_input(b, "x", TYPE_F32, tokens, WIDTH);
    s.ids = build_input(b, "ids", TYPE_I32, tokens, 1);
    s.slots = build_input(b, "slots", TYPE_I32, tokens, 1);
    s.context.positions = build_input(b, "positions", TYPE_I32, tokens, 1);
    s.context.sequences = build_input(b, "sequences", TYPE_I32, tokens, 1);
    s.context.lengths = build_input(b, "lengths", TYPE_I32, fixed_rows(1), 1);
    s.context.pages = build_input(b, "pages", TYPE_I32, fixed_rows(1), PAGES);
    s.recurrent = (recurrent_context){build_input(b, "runs", TYPE_I32, fixed_rows(1), 5),
                                      build_input(b, "marks", TYPE_I32, tokens, 2), 1, 1};

    const type_info *type;
    for (size_t i = 0; (type = type_info_at(i)); i++)
        if (type->type != TYPE_I32) use_type(&s, type->type);
    attend(&s, 64, 4, TYPE_F16);
    attend(&s, 128, 1, TYPE_F16);
    attend(&s, 128, 4, TYPE_F16);
    attend(&s, 128, 4, TYPE_Q8_0);
    attend(&s, 128, 4, TYPE_F32);
    attend(&s, 256, 2, TYPE_F16);
    attend(&s, 256, 4, TYPE_Q8_0);
    attend(&s, MAX_HEAD_SIZE, 4, TYPE_F16);
    attend(&s, 128, 4, TYPE_Q4_0);
    attend(&s, 256, 4, TYPE_Q4_1);
    attend(&s, MAX_HEAD_SIZE, 8, TYPE_F16);
    attend_to_latents(&s, TYPE_F16);
    attend_to_latents(&s, TYPE_Q8_0);
    attend_to_blocks(&s);
    use_recurrence(&s, 128, true);
    use_recurrence(&s, 128, false);
    use_recurrence(&s, MAX_SCAN_SIZE, true);
    use_experts(&s);
    use_row_operations(&s);
    build_output(b, "y", s.x);

    const size_t counts[SAMPLE_PLANS] = {1, FEW, TOKENS};
    for (size_t i = 0; i < SAMPLE_PLANS; i++) plans[i] = (symbol_sizes){{counts[i]}};
    return builder_finish(b, g, err);
}
