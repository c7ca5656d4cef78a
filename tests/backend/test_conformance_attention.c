/* The conformance suite: KV stores and attention. */
#include <math.h>

#include "base/alloc.h"
#include "support/devices.h"
#include "support/rig.h"
#include "support/unit.h"

enum { MAX_SEQUENCES = 5 };

static const tensor_type kv_types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0};

typedef struct {
    tensor_type key_type, value_type;
    size_t key_size, value_size;
    attention_settings settings;
    size_t tokens;
    size_t lengths[MAX_SEQUENCES]; /* up to the first zero */
    bool rounded;                  /* the keys and values are not exact in their types */
    bool convolves;                /* OP_SHORT_CONV stands in for the attention */
    bool spans;                    /* a token may see some way past itself */
    size_t blocks_used;            /* with a block size */
} attention_case;

/* One run stores every slot, then attends. */
typedef struct {
    sample *s;
    attention_context context;
    value_id queries, keys, values, slots;
    size_t sequences, pages, table_width;
    int32_t *rows; /* by slot: its row of `keys` and `values` */
} scene;

static int32_t *page_entry(const scene *c, size_t sequence, size_t position) {
    return &ids_of(c->s, c->context.pages)[sequence * c->table_width + position / PAGE_TOKENS];
}

static float *stored(const scene *c, value_id input, size_t cols, size_t slot) {
    return floats_of(c->s, input) + (size_t)c->rows[slot] * cols;
}

static size_t slot_of(const scene *c, size_t sequence, size_t position) {
    return (size_t)*page_entry(c, sequence, position) * PAGE_TOKENS + position % PAGE_TOKENS;
}

static int32_t *shuffled(sample *s, size_t count) {
    int32_t *items = NEW_ARRAY(int32_t, count);
    CHECK(items);
    for (size_t i = 0; i < count; i++) items[i] = (int32_t)i;
    sample_shuffle(s, items, count);
    return items;
}

/* Scatters the pages, and leaves NaN in every place that holds no token. */
static void lay_out_pages(scene *c, const attention_case *k) {
    size_t slots = c->pages * PAGE_TOKENS, heads = k->settings.kv_heads, next = 0;
    c->rows = shuffled(c->s, slots);
    for (size_t slot = 0; slot < slots; slot++)
        ids_of(c->s, c->slots)[c->rows[slot]] = (int32_t)slot;
    int32_t *pages = shuffled(c->s, c->pages);
    bool *used = NEW_ARRAY(bool, slots);
    CHECK(used);
    for (size_t i = 0; i < c->sequences; i++) {
        ids_of(c->s, c->context.lengths)[i] = (int32_t)k->lengths[i];
        for (size_t p = 0; p < k->lengths[i]; p++) {
            if (p % PAGE_TOKENS == 0) *page_entry(c, i, p) = pages[next++];
            used[slot_of(c, i, p)] = true;
        }
    }
    for (size_t slot = 0; slot < slots; slot++) {
        if (used[slot]) continue;
        for (size_t i = 0; i < heads * k->key_size; i++)
            stored(c, c->keys, heads * k->key_size, slot)[i] = NAN;
        for (size_t i = 0; i < heads * k->value_size; i++)
            stored(c, c->values, heads * k->value_size, slot)[i] = NAN;
    }
    mem_free(used);
    mem_free(pages);
}

/* The first half of the tokens end the first sequence, in order, as a prompt's do. The rest are
 * anywhere. Page entries that no token sees then become rubbish. */
static void place_tokens(scene *c, const attention_case *k) {
    size_t in_order = MIN((k->tokens + 1) / 2, k->lengths[0]),
           entries = c->sequences * c->table_width;
    bool *seen = NEW_ARRAY(bool, entries);
    CHECK(seen);
    int32_t *table = ids_of(c->s, c->context.pages);
    for (size_t t = 0; t < k->tokens; t++) {
        size_t sequence = t < in_order ? 0 : sample_pick(c->s, c->sequences),
               length = k->lengths[sequence];
        size_t position = t < in_order ? length - in_order + t : sample_pick(c->s, length);
        ids_of(c->s, c->context.sequences)[t] = (int32_t)sequence;
        int32_t *positions = ids_of(c->s, c->context.positions) + t * (1 + k->spans);
        *positions = (int32_t)position;
        int64_t first, end;
        attention_span(&k->settings, (int64_t)position, (int64_t)length, &first, &end);
        if (k->spans) {
            positions[1] = (int32_t)(position / 20 % 2 ? position / 20 * 20 + 19 : position);
            end = MIN(positions[1] + 1, (int64_t)length);
        }
        for (; first < end; first++) seen[page_entry(c, sequence, (size_t)first) - table] = true;
    }
    for (size_t i = 0; i < entries; i++)
        if (!seen[i]) table[i] = i % 2 ? -7 : INT32_MAX;
    mem_free(seen);
}

/* Small whole numbers make every score exact, and many of them equal. */
static value_id whole_numbers(sample *s, row_count rows, size_t cols) {
    value_id x = sample_floats(s, rows, cols);
    for (size_t i = 0; i < value_rows(&s->b.made.values[x], &s->b.made.bounds) * cols; i++)
        floats_of(s, x)[i] = (float)sample_pick(s, 7) - 3;
    return x;
}

static value_id choose_blocks(const scene *c, const attention_case *k, row_count tokens) {
    builder *b = &c->s->b;
    size_t size = k->value_size - 12;
    attention_context index = c->context;
    index.values =
        build_kv_state(b, "index", k->key_type == TYPE_F32 ? TYPE_F32 : TYPE_F16, c->pages, size);
    value_id keys = whole_numbers(c->s, fixed_rows(c->pages * PAGE_TOKENS), size);
    floats_of(c->s, keys)[3 * size] = NAN;
    build_store_values(b, index.values, keys, c->slots, size);
    value_id queries = whole_numbers(c->s, tokens, 3 * size);
    return sample_output(
        c->s, build_top_blocks(b, queries, &index, k->settings.block_size, k->blocks_used));
}

static scene scene_new(attention_case k) {
    attention_settings *settings = &k.settings;
    if (settings->scale == 0) settings->scale = 4 / sqrtf((float)k.key_size);
    sample *s = sample_new("attention of %zu heads on %zu, %s %zu and %s %zu, window %zu, causal "
                           "%d, cap %g, length %zu",
                           settings->heads, settings->kv_heads, type_name(k.key_type), k.key_size,
                           type_name(k.value_type), k.value_size, settings->window,
                           settings->causal, settings->soft_cap, k.lengths[0]);
    builder *b = &s->b;
    scene c = {.s = s, .pages = 2};
    for (; c.sequences < MAX_SEQUENCES && k.lengths[c.sequences]; c.sequences++) {
        size_t pages = ceil_div(k.lengths[c.sequences], PAGE_TOKENS);
        c.pages += pages;
        c.table_width = MAX(c.table_width, pages + 1);
    }
    row_count tokens = build_symbol(b, k.tokens), sequences = build_symbol(b, c.sequences);
    row_count slots = fixed_rows(c.pages * PAGE_TOKENS);
    size_t key_cols = settings->kv_heads * k.key_size,
           value_cols = settings->kv_heads * k.value_size;
    c.keys = (k.rounded ? sample_floats : sample_exact_floats)(s, slots, key_cols);
    c.values = (k.rounded ? sample_floats : sample_exact_floats)(s, slots, value_cols);
    c.slots = sample_ids(s, slots, 1, 1);
    /* Queries that a back end may round are made to lose nothing. */
    bool in_bytes = k.key_type != TYPE_F32 && k.key_type != TYPE_F16;
    bool exact = in_bytes || (k.key_type == TYPE_F16 && k.tokens > 16 && !k.rounded);
    size_t margin = in_bytes ? 32 : 1;
    c.queries = (exact ? sample_exact_floats
                       : sample_floats)(s, tokens, settings->heads * k.key_size + 3 * margin);
    c.context.keys = build_kv_state(b, "keys", k.key_type, c.pages, key_cols);
    c.context.values = build_kv_state(b, "values", k.value_type, c.pages, value_cols);
    c.context.positions = sample_ids(s, tokens, 1 + k.spans, 1);
    c.context.sequences = sample_ids(s, tokens, 1, 1);
    c.context.lengths = sample_ids(s, sequences, 1, 1);
    c.context.pages = sample_ids(s, sequences, c.table_width, 1);
    build_store_keys(b, c.context.keys, c.keys, c.slots, k.key_size);
    build_store_values(b, c.context.values, c.values, c.slots, k.value_size);
    value_id queries = build_view_cols(b, c.queries, margin, settings->heads * k.key_size);
    if (settings->sinks) c.context.extra = sample_vector(s, settings->heads, 2);
    if (settings->block_size) c.context.extra = choose_blocks(&c, &k, tokens);
    if (k.convolves) {
        value_id weights = sample_vector(s, settings->window * value_cols, 0);
        sample_output(s, build_short_conv(b, weights, &c.context, k.value_size));
    } else {
        sample_output(s, build_attention(b, queries, &c.context, settings));
    }
    lay_out_pages(&c, &k);
    place_tokens(&c, &k);
    return c;
}

static void check_scene(scene c, double tolerance) {
    size_t tokens = c.s->b.made.bounds.of[0];
    mem_free(c.rows);
    CONFORMS(c.s, tolerance, 0, 1, MIN(5, tokens), tokens);
}

/* For values in blocks, a back end may round the softmax's weights to 15 bits. */
static double tolerance_of(attention_case k) {
    return k.value_type != TYPE_F32 && k.value_type != TYPE_F16 ? 5e-4 : FLOAT_TOLERANCE;
}

static void check_case(attention_case k) {
    check_scene(scene_new(k), tolerance_of(k));
}

static attention_case usual(tensor_type type) {
    return (attention_case){
        type, type, 32, 32, {4, 2, .causal = true}, .tokens = 13, .lengths = {70, 1, 33}};
}

TEST(head_sizes_in_every_type) {
    static const size_t sizes[][2] = {{8, 8},
                                      {20, 20},
                                      {64, 64},
                                      {80, 80},
                                      {128, 128},
                                      {256, 256},
                                      {1, 3},
                                      {24, 40},
                                      {192, 128},
                                      {32, 96},
                                      {MAX_HEAD_SIZE, MAX_HEAD_SIZE}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (size_t t = 0; t < COUNT_OF(kv_types); t++) {
            attention_case k = usual(kv_types[t]);
            k.key_size = sizes[i][0];
            k.value_size = sizes[i][1];
            if (k.key_type != TYPE_Q8_0 || k.key_size % 32 == 0) check_case(k);
        }
}

TEST(keys_and_values_of_different_types_that_round) {
    for (size_t i = 0; i < 9; i++) {
        attention_case k = usual(kv_types[i % 3]);
        k.value_type = kv_types[i / 3];
        check_case(k);
        /* Both sides round alike, but for a few values that lie nearly half way. */
        k.rounded = true;
        check_scene(scene_new(k), INT8_TOLERANCE / 20);
    }
}

TEST(every_group_size) {
    for (size_t group = 1; group <= 9; group++) {
        attention_case k = usual(kv_types[group % 3]);
        k.settings.kv_heads = 1 + group % 3;
        k.settings.heads = k.settings.kv_heads * (group == 9 ? 33 : group);
        check_case(k);
    }
}

TEST(windows_and_soft_caps_causal_or_not) {
    static const size_t windows[] = {0, 1, 2, 31, 32, 33, 75, 1000};
    for (size_t i = 0; i < 2 * COUNT_OF(windows); i++) {
        attention_case k = {kv_types[i % 3],
                            TYPE_F16,
                            32,
                            20,
                            {.heads = 2, .kv_heads = 1},
                            .tokens = 70,
                            .lengths = {161, 32, 64, 2, 95}};
        k.settings.window = windows[i / 2];
        k.settings.causal = i % 2;
        k.settings.soft_cap = i % 4 < 2 ? 0 : 1.5f;
        check_case(k);
    }
}

TEST(long_contexts_and_long_prompts) {
    for (size_t t = 0; t < COUNT_OF(kv_types); t++) {
        attention_case k = usual(kv_types[t]);
        k.lengths[0] = 1131 + 1000 * t;
        k.lengths[1] = 1025;
        check_case(k);
        k.settings.window = 600;
        check_case(k);
        k = usual(kv_types[t]);
        k.tokens = k.lengths[0] = 300;
        check_case(k);
    }
}

/* Few enough tokens and heads that even a small GPU splits each context among its blocks. */
TEST(split_contexts) {
    static const size_t sizes[] = {32, 96, 128, 256};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        attention_case k = {TYPE_F16,
                            TYPE_F16,
                            sizes[i],
                            sizes[i],
                            {7 + i % 2 * 4, 1, .causal = true},
                            .tokens = 1 + i % 2,
                            .lengths = {801}};
        k.settings.window = i == 2 ? 555 : 0;
        k.settings.soft_cap = i == 1 ? 1.5f : 0;
        check_case(k);
    }
}

/* Enough tokens for the kernels that take them in tiles. */
static attention_case prompt(tensor_type type, size_t head_size) {
    return (attention_case){type,
                            type,
                            head_size,
                            head_size,
                            {6, 2, .causal = true},
                            .tokens = 50,
                            .lengths = {75, 33}};
}

TEST(prompts_in_every_setting) {
    static const size_t sizes[] = {32, 64, 96, 128, 160, 256}, windows[] = {0, 1, 33};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        attention_case k = prompt(i % 2 ? TYPE_Q8_0 : TYPE_F16, sizes[i / 2]);
        if (i % 5 == 4) k.value_type = i % 2 ? TYPE_F16 : TYPE_Q8_0;
        if (i % 4 == 3) k.lengths[1] = 0;
        k.settings.window = windows[i % 3];
        k.settings.causal = i % 4 != 2;
        k.settings.soft_cap = i % 5 == 1 ? 1.5f : 0;
        check_case(k);
    }
    attention_case k = prompt(TYPE_F16, 64);
    k.rounded = true;
    check_scene(scene_new(k), INT8_TOLERANCE / 10);
}

static const tensor_type all_types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0, TYPE_Q4_0, TYPE_Q4_1};

TEST(caches_of_four_bits) {
    for (size_t i = 3; i < 25; i++) {
        if (i % 5 < 3 && i / 5 < 3) continue;
        attention_case k = i % 3 ? usual(all_types[i % 5]) : prompt(all_types[i % 5], 32);
        k.value_type = all_types[i / 5];
        k.key_size = 32 + i % 4 * 32, k.value_size = 32 + i % 3 * 96;
        if (i % 6 == 0) k.lengths[0] = 600;
        /* What is exact in 8 bits is not exact in F16 once it has been through 4. */
        check_scene(scene_new(k), INT8_TOLERANCE / 10);
    }
}

TEST(values_that_are_part_of_the_keys) {
    static const size_t sizes[][2] = {{MAX_KEY_SIZE, MAX_HEAD_SIZE}, {29, 21}, {96, 64}, {32, 32}};
    for (size_t i = 0; i < 5 * COUNT_OF(sizes); i++) {
        attention_case k = i % 2 ? usual(all_types[i % 5]) : prompt(all_types[i % 5], 32);
        k.key_size = sizes[i / 5][0];
        k.settings.latent_size = sizes[i / 5][1];
        if (i < 5) k.settings.heads = i == 1 ? 20 : 3, k.settings.kv_heads = 1;
        if (i / 5 == 2) k.lengths[0] = 600;
        if (i % 5 < 2 || k.key_size % 32 == 0)
            check_scene(scene_new(k), i % 5 < 3 ? tolerance_of(k) : INT8_TOLERANCE / 10);
    }
}

TEST(sinks_and_spans) {
    for (size_t i = 0; i < 12; i++) {
        attention_case k = i % 2 ? usual(kv_types[i % 3]) : prompt(kv_types[i % 3], 64);
        k.settings.sinks = i < 8;
        k.spans = i >= 6;
        k.settings.window = i % 4 < 2 ? 0 : 9;
        if (i == 1) k.tokens = 1, k.lengths[0] = 801;
        check_case(k);
    }
}

TEST(attention_to_the_best_blocks) {
    /* A block's size, the blocks used, and the first sequence's length. */
    static const size_t blocks[][3] = {{4, 7, 70},   {4, 512, 75},  {4, 20, 1100}, {1, 9, 300},
                                       {32, 1, 600}, {2, 2, 801},   {8, 60, 700},  {4, 150, 1303},
                                       {4, 9, 90},   {4, 130, 1300}};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        attention_case k = i % 2 ? usual(kv_types[i % 3]) : prompt(kv_types[i % 3], 64);
        k.settings.block_size = blocks[i][0];
        k.blocks_used = blocks[i][1];
        k.lengths[0] = blocks[i][2];
        if (i % 4 == 1 && i > 1) k.tokens = 1;
        check_case(k);
    }
}

TEST(queries_beyond_the_range_of_f16) {
    attention_case k = prompt(TYPE_F16, 32);
    k.settings.scale = 0x1p-21f;
    scene c = scene_new(k);
    for (size_t i = 0; i < k.tokens * c.s->b.made.values[c.queries].cols; i++)
        floats_of(c.s, c.queries)[i] *= 0x1p20f;
    check_scene(c, FLOAT_TOLERANCE);

    /* One such number makes a score infinite, not NaN, and a soft cap could hide that. */
    k.settings.scale = 0x1p-16f;
    k.settings.soft_cap = 5;
    k.lengths[1] = 0;
    c = scene_new(k);
    for (size_t head = 0; head < k.settings.heads; head++)
        floats_of(c.s, c.queries)[1 + head * k.key_size] = 0x1p17f;
    check_scene(c, FLOAT_TOLERANCE);
}

/* Scores in the hundreds overflow a softmax that does not take off the largest. Their own rounding
 * error grows with them. */
TEST(large_scores) {
    attention_case k = usual(TYPE_F16);
    k.lengths[0] = 1200;
    k.settings.scale = 40;
    check_scene(scene_new(k), 20 * FLOAT_TOLERANCE);
}

TEST(a_token_that_sees_nothing_gives_zero) {
    for (size_t tokens = 13; tokens < 50; tokens += 27) {
        attention_case k = usual(TYPE_F16);
        k.tokens = tokens;
        k.settings.window = 4;
        scene c = scene_new(k);
        ids_of(c.s, c.context.positions)[0] = -1;
        ids_of(c.s, c.context.positions)[3] = INT32_MAX;
        ids_of(c.s, c.context.lengths)[2] = 0;
        ids_of(c.s, c.context.sequences)[4] = 2;
        check_scene(c, FLOAT_TOLERANCE);
    }
}

TEST(a_nan_in_a_query_key_or_value_reaches_the_result) {
    for (size_t j = 0; j < 8; j++) {
        size_t i = j % 6 + j / 6;
        attention_case k = {kv_types[i % 3], kv_types[i % 3],  32, 32, {.heads = 3, .kv_heads = 3},
                            .tokens = 13,    .lengths = {1100}};
        k.settings.soft_cap = i < 3 ? 0 : 5;
        if (j >= 6) k.tokens = 40;
        scene c = scene_new(k);
        /* A key of head 0, a query of head 1, and all of a value of head 2, since Q8_0 cannot
         * spoil less than a block. */
        stored(&c, c.keys, 96, slot_of(&c, 0, 200 * i))[7] = NAN;
        floats_of(c.s, c.queries)[k.key_type == TYPE_Q8_0 ? 72 : 40] = NAN;
        size_t spoiled = slot_of(&c, 0, j < 6 ? 1099 - 200 * i : 1090);
        for (size_t col = 64; col < 96; col++) stored(&c, c.values, 96, spoiled)[col] = NAN;
        check_scene(c, tolerance_of(k));
    }
}

static void check_ranges(attention_case k) {
    keel_error err;
    scene c = scene_new(k);
    sample *s = c.s;
    sample_finish(s);
    check_range_is_enforced(s, c.slots, 17, (int32_t)c.pages * PAGE_TOKENS);
    check_range_is_enforced(s, c.context.sequences, 12, (int32_t)c.sequences);
    check_range_is_enforced(s, c.context.pages, 1, (int32_t)c.pages);

    for (size_t i = 0; i < c.sequences * c.table_width; i++) ids_of(s, c.context.pages)[i] = 0;
    ids_of(s, c.context.positions)[0] = (int32_t)c.table_width * PAGE_TOKENS;
    ids_of(s, c.context.lengths)[0] = INT32_MAX;
    device *dev;
    FOR_EACH_DEVICE (dev) {
        rig r = rig_open(s, dev, NULL);
        CHECK_FAILS(executable_run(r.exe, &s->graph->bounds, &err), KEEL_ERROR_ARGUMENT, "");
        rig_close(&r);
    }
    mem_free(c.rows);
    sample_free(s);
}

TEST(a_slot_sequence_or_page_out_of_range_is_an_error) {
    check_ranges(usual(TYPE_F16));
    check_ranges(prompt(TYPE_F16, 32));
}

/* The values are the history, and the window is the taps. */
static attention_case short_conv(size_t heads, size_t head_size, size_t taps) {
    return (attention_case){.key_type = TYPE_F32,
                            .value_type = TYPE_F32,
                            .key_size = 2,
                            .value_size = head_size,
                            .settings = {heads, heads, .causal = true, .window = taps},
                            .tokens = 37,
                            .lengths = {45, 1, 2, 33, 70},
                            .convolves = true};
}

TEST(a_short_convolution_crosses_pages_and_starts_from_zeros) {
    check_case(short_conv(3, 128, 3));
    check_case(short_conv(5, 7, 4));
    check_case(short_conv(2, 1, 1));
    check_case(short_conv(1, 84, MAX_SHORT_CONV_TAPS));
    check_ranges(short_conv(2, 16, 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(head_sizes_in_every_type),
        cmocka_unit_test(keys_and_values_of_different_types_that_round),
        cmocka_unit_test(every_group_size),
        cmocka_unit_test(windows_and_soft_caps_causal_or_not),
        cmocka_unit_test(long_contexts_and_long_prompts),
        cmocka_unit_test(split_contexts),
        cmocka_unit_test(prompts_in_every_setting),
        cmocka_unit_test(caches_of_four_bits),
        cmocka_unit_test(values_that_are_part_of_the_keys),
        cmocka_unit_test(sinks_and_spans),
        cmocka_unit_test(attention_to_the_best_blocks),
        cmocka_unit_test(queries_beyond_the_range_of_f16),
        cmocka_unit_test(large_scores),
        cmocka_unit_test(a_token_that_sees_nothing_gives_zero),
        cmocka_unit_test(a_nan_in_a_query_key_or_value_reaches_the_result),
        cmocka_unit_test(a_slot_sequence_or_page_out_of_range_is_an_error),
        cmocka_unit_test(a_short_convolution_crosses_pages_and_starts_from_zeros),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
