#include "support/random_graph.h"

#include "support/layers.h"

enum { MAX_POOL = 64, PICK_ATTEMPTS = 8 };

typedef struct {
    sample *s;
    builder *b;
    bool floats_only;
    row_count rows[4]; /* tokens first */
    sequence_inputs sequence;
    value_id pool[MAX_POOL]; /* F32 values that later nodes may read */
    size_t pool_count, upsamplings;
} generator;

static const size_t widths[] = {8, 20, 32, 32, 64};

static graph_value info(const generator *gen, value_id x) {
    return gen->b->made.values[x];
}

static bool chance(generator *gen, size_t one_in) {
    return sample_pick(gen->s, one_in) == 0;
}

/* Mostly a recent value, so that chains form and values die. */
static value_id pick_value(generator *gen) {
    size_t reach = chance(gen, 3) ? gen->pool_count : chance(gen, 2) ? MIN(gen->pool_count, 3) : 1;
    return gen->pool[gen->pool_count - 1 - sample_pick(gen->s, reach)];
}

static value_id pick_shaped(generator *gen, row_count rows, size_t cols) {
    for (int i = 0; i < PICK_ATTEMPTS; i++) {
        value_id x = pick_value(gen);
        graph_value value = info(gen, x);
        if (value.cols < cols) continue;
        if (rows.symbol == NO_SYMBOL && value.rows.fixed > rows.fixed)
            x = build_view_rows(gen->b, x, sample_pick(gen->s, value.rows.fixed - rows.fixed + 1),
                                rows.fixed);
        else if (value.rows.symbol != rows.symbol || value.rows.fixed != rows.fixed)
            continue;
        return value.cols == cols
                   ? x
                   : build_view_cols(gen->b, x, sample_pick(gen->s, value.cols - cols + 1), cols);
    }
    return sample_floats(gen->s, rows, cols);
}

static tensor_type pick_type(generator *gen, size_t cols) {
    static const tensor_type unrounded[] = {TYPE_F32, TYPE_F16},
                             floats[] = {TYPE_F32, TYPE_F16, TYPE_BF16},
                             blocks[] = {TYPE_Q8_0, TYPE_Q4_0, TYPE_Q5_1};
    if (gen->floats_only) return PICK_FROM(gen->s, unrounded);
    return cols % 32 ? PICK_FROM(gen->s, floats) : PICK_FROM(gen->s, blocks);
}

static layer_shape pick_layer(generator *gen, size_t cols) {
    static const tensor_type kv_types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0};
    layer_shape shape = {.head_size = 32, .hidden = 32, .kv_heads = 1};
    shape.type = pick_type(gen, cols);
    shape.kv_type = gen->floats_only ? TYPE_F32 : PICK_FROM(gen->s, kv_types);
    size_t bits = sample_pick(gen->s, 1 << 9);
    shape.heads = 1 + (bits & 1);
    shape.experts = bits & 6 ? 0 : 3;
    shape.window = bits & 8 ? 2 : 0;
    shape.biases = bits & 16;
    shape.head_norms = bits & 32;
    shape.post_norms = bits & 64;
    shape.activation = bits & 128 ? ACTIVATION_SILU : ACTIVATION_GELU_TANH;
    shape.pairing = bits & 256 ? ROPE_HALVES : ROPE_NEIGHBOURS;
    return shape;
}

static value_id add_pairwise(generator *gen, value_id x) {
    graph_value value = info(gen, x);
    bool one_row = chance(gen, 3);
    value_id y = one_row && chance(gen, 2)
                     ? sample_vector(gen->s, value.cols, 0)
                     : pick_shaped(gen, one_row ? fixed_rows(1) : value.rows, value.cols);
    if (!one_row && chance(gen, 3)) return build_glu(gen->b, x, y, ACTIVATION_SILU);
    return chance(gen, 3) ? build_mul(gen->b, x, y) : build_add(gen->b, x, y);
}

static value_id add_unary(generator *gen, value_id x) {
    return chance(gen, 2) ? build_scale(gen->b, x, -0.75f) : build_soft_cap(gen->b, x, 2);
}

static value_id add_norm(generator *gen, value_id x) {
    size_t cols = info(gen, x).cols, group = cols % 4 || chance(gen, 2) ? cols : cols / 2;
    value_id gain =
        chance(gen, 4) ? pick_shaped(gen, fixed_rows(1), group) : sample_vector(gen->s, group, 1);
    return build_rms_norm(gen->b, x, gain, 1e-3f);
}

static value_id add_matmul(generator *gen, value_id x) {
    size_t cols = info(gen, x).cols, rows = PICK_FROM(gen->s, widths);
    return build_matmul(gen->b, sample_weight(gen->s, pick_type(gen, cols), rows, cols), x);
}

static value_id add_view(generator *gen, value_id x) {
    graph_value value = info(gen, x);
    size_t cols = PICK_FROM(gen->s, widths);
    cols = MIN(cols, value.cols);
    return build_view_cols(gen->b, x, sample_pick(gen->s, value.cols - cols + 1), cols);
}

static value_id add_gather(generator *gen, value_id x) {
    graph_value value = info(gen, x);
    if (value.rows.symbol != NO_SYMBOL)
        x = sample_weight(gen->s, pick_type(gen, value.cols), 3, value.cols);
    value_id ids = sample_ids(gen->s, PICK_FROM(gen->s, gen->rows), 2, info(gen, x).rows.fixed);
    return build_gather(gen->b, x, build_view_cols(gen->b, ids, 1, 1));
}

static value_id add_rope(generator *gen, value_id x) {
    graph_value value = info(gen, x);
    value_id table = pick_shaped(gen, value.rows, 4);
    return build_rope(gen->b, x, table, value.cols, chance(gen, 2) ? ROPE_HALVES : ROPE_NEIGHBOURS);
}

static value_id add_channel_wise(generator *gen, value_id x) {
    size_t cols = info(gen, x).cols;
    if (chance(gen, 3)) return build_activate(gen->b, x, ACTIVATION_SILU);
    if (chance(gen, 2)) return sample_snake(gen->s, x, 1);
    value_id gain = pick_shaped(gen, fixed_rows(1), cols);
    return build_layer_norm(gen->b, x, gain, sample_vector(gen->s, cols, 0), 0.1f);
}

/* With what back ends fuse with it. Only a few may multiply the rows, since each takes a symbol. */
static value_id add_conv(generator *gen, value_id x) {
    conv_settings conv = {.taps = 1 + sample_pick(gen->s, 3), .dilation = 2, .phases = 1};
    conv.padding = sample_pick(gen->s, conv_reach(&conv) + 1);
    if (gen->upsamplings < 2 && chance(gen, 2)) conv.phases = 2 + gen->upsamplings++;
    conv.skip = sample_pick(gen->s, conv.phases);
    if (chance(gen, 2)) x = sample_snake(gen->s, x, 1);
    size_t cols = chance(gen, 2) ? info(gen, x).cols : PICK_FROM(gen->s, widths);
    x = sample_conv(gen->s, x, cols, conv);
    return chance(gen, 2) ? x : build_add(gen->b, x, pick_shaped(gen, info(gen, x).rows, cols));
}

static value_id add_feed_forward(generator *gen, value_id x) {
    layer_shape shape = pick_layer(gen, info(gen, x).cols);
    return sample_feed_forward_block(gen->s, x, &shape);
}

static value_id add_attention(generator *gen, value_id x) {
    x = pick_shaped(gen, gen->rows[0], info(gen, x).cols);
    layer_shape shape = pick_layer(gen, info(gen, x).cols);
    return sample_attention_block(gen->s, x, &shape, &gen->sequence);
}

/* Reads what the last run stored, then stores over it. */
static value_id add_recall(generator *gen, value_id x) {
    size_t cols = info(gen, x).cols;
    attention_context context = gen->sequence.context;
    context.keys = build_kv_state(gen->b, "keys", TYPE_F32, gen->sequence.pages, cols);
    context.values = build_kv_state(gen->b, "values", TYPE_F32, gen->sequence.pages, cols);
    x = pick_shaped(gen, gen->rows[0], cols);
    value_id y = pick_shaped(gen, gen->rows[0], cols);
    value_id recalled =
        build_attention(gen->b, x, &context, &(attention_settings){1, 1, .scale = 0.1f});
    build_store_keys(gen->b, context.keys, y, gen->sequence.slots, cols);
    build_store_values(gen->b, context.values, x, gen->sequence.slots, cols);
    if (chance(gen, 2)) build_store_values(gen->b, context.values, y, gen->sequence.slots, cols);
    return recalled;
}

sample *random_graph(unsigned seed) {
    static value_id (*const makers[])(generator *, value_id) = {
        add_pairwise,     add_pairwise,  add_pairwise, add_pairwise,     add_unary,
        add_unary,        add_unary,     add_norm,     add_norm,         add_matmul,
        add_matmul,       add_matmul,    add_view,     add_gather,       add_rope,
        add_feed_forward, add_attention, add_recall,   add_channel_wise, add_conv};
    sample *s = sample_new("random graph %u", seed);
    generator gen = {.s = s, .b = &s->b, .floats_only = random_graph_is_float(seed)};
    gen.rows[0] = build_symbol(gen.b, 1 + sample_pick(s, 6));
    gen.rows[1] = build_symbol(gen.b, 1 + sample_pick(s, 3));
    gen.rows[2] = fixed_rows(3);
    gen.rows[3] = fixed_rows(1);
    gen.sequence = sample_sequence(s, gen.rows[0]);
    for (size_t i = 0; i < 2; i++) {
        row_count rows = PICK_FROM(s, gen.rows);
        gen.pool[gen.pool_count++] = sample_floats(s, rows, PICK_FROM(s, widths));
    }
    for (size_t count = 2 + sample_pick(s, 20); count--;) {
        value_id x = pick_value(&gen);
        x = PICK_FROM(s, makers)(&gen, x);
        gen.pool[gen.pool_count++] = x;
    }
    for (size_t i = 0; i < gen.pool_count; i++) {
        value_id x = gen.pool[i];
        graph_value value = info(&gen, x);
        bool is_result = value.root == x && value.role == ROLE_TEMPORARY;
        if (is_result && (value.readers ? chance(&gen, 8) : !chance(&gen, 8))) sample_output(s, x);
    }
    sample_output(s, add_unary(&gen, gen.pool[gen.pool_count - 1]));
    sample_finish(s);
    return s;
}

symbol_sizes random_sizes(sample *s) {
    symbol_sizes sizes = s->graph->bounds;
    for (size_t i = 0; i < s->graph->symbol_count; i++)
        if (sample_pick(s, 2)) sizes.of[i] = sample_pick(s, sizes.of[i] + 1);
    return graph_with_multiples(s->graph, sizes);
}
