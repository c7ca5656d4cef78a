/* The conformance suite: the operations of audio networks, and attention as those use it. */
#include <math.h>

#include "support/devices.h"
#include "support/rig.h"
#include "support/unit.h"

static conv_settings plain(size_t taps, size_t dilation) {
    return (conv_settings){taps, dilation, taps / 2 * dilation, .phases = 1};
}

static conv_settings transposed(size_t stride) {
    return (conv_settings){2, 1, 1, stride, stride / 2};
}

/* A view with an odd offset and an odd stride. */
static value_id odd_view(sample *s, row_count rows, size_t cols) {
    return build_view_cols(&s->b, sample_floats(s, rows, cols + 3), 1, cols);
}

static void add_channel_operations(sample *s, value_id x, size_t cols) {
    builder *b = &s->b;
    value_id gain = sample_vector(s, cols, 1);
    value_id bias = build_view_rows(b, odd_view(s, fixed_rows(3), cols), 1, 1);
    sample_output(s, build_layer_norm(b, x, gain, bias, 1e-5f));
    for (activation_kind kind = 0; kind < ACTIVATION_COUNT; kind++)
        sample_output(s, build_activate(b, x, kind));
    sample_output(s, sample_snake(s, x, 3));
}

TEST(norms_activations_and_snake_at_awkward_widths) {
    static const size_t widths[] = {1, 5, 16, 33, 128, 1285};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        sample *s = sample_new("channel operations on %zu", widths[i]);
        value_id x = odd_view(s, build_symbol(&s->b, 37), widths[i]);
        add_channel_operations(s, x, widths[i]);
        add_channel_operations(s, build_scale(&s->b, x, 300), widths[i]);
        value_id small = build_scale(&s->b, x, 1e-3f);
        sample_output(s, build_soft_cap(&s->b, small, 1));
        sample_output(s, sample_snake(s, small, 1));
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, 37);
    }
}

/* A variance taken as the mean square less the square of the mean would lose every digit. */
TEST(a_layer_norm_survives_a_large_mean_and_a_constant_row) {
    enum { COLS = 256 };
    sample *s = sample_new("a layer norm with a large mean");
    value_id x = sample_floats(s, build_symbol(&s->b, 3), COLS);
    for (size_t i = 0; i < (size_t)3 * COLS; i++)
        floats_of(s, x)[i] = 4096 + (i < COLS ? 0 : (float)sample_pick(s, 3));
    value_id gain = sample_vector(s, COLS, 1), bias = sample_vector(s, COLS, 0);
    sample_output(s, build_layer_norm(&s->b, x, gain, bias, 1e-5f));
    CONFORMS(s, FLOAT_TOLERANCE, 1, 3);
}

TEST(snake_keeps_its_phase_at_large_angles) {
    sample *s = sample_new("snake at large angles");
    value_id x = sample_floats(s, build_symbol(&s->b, 50), 40);
    sample_output(s, sample_snake(s, x, 5000));
    sample_output(s, sample_snake(s, x, -200));
    /* No phase is left here, but the sine is still no more than 1. */
    sample_output(s, sample_snake(s, build_scale(&s->b, x, 1e30f), 1));
    CONFORMS(s, FLOAT_TOLERANCE, 50);
}

static sample *one_conv(size_t rows, size_t inputs, size_t outputs, conv_settings conv) {
    sample *s = sample_new("conv of %zu to %zu, %zu taps %zu apart, padding %zu, %zu phases",
                           inputs, outputs, conv.taps, conv.dilation, conv.padding, conv.phases);
    row_count count = build_symbol(&s->b, rows);
    value_id x = inputs % 16 ? odd_view(s, count, inputs) : sample_floats(s, count, inputs);
    sample_output(s, sample_conv(s, x, outputs, conv));
    return s;
}

/* Rows past those of a run hold real numbers, so a kernel that pads at the bound would differ. */
TEST(convolutions_pad_at_the_edges_of_the_run) {
    const conv_settings cases[] = {plain(1, 1),     plain(3, 1),
                                   plain(7, 1),     plain(7, 3),
                                   plain(7, 9),     plain(3, MAX_CONV_REACH / 2),
                                   {4, 2, 0, 1, 0}, {MAX_CONV_REACH + 1, 1, MAX_CONV_REACH, 1, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CONFORMS(one_conv(400, i % 2 ? 16 : 5, 7, cases[i]), FLOAT_TOLERANCE, 0, 1, 2, 13, 127, 128,
                 129, 192, 193, 400);
}

TEST(convolutions_at_awkward_widths) {
    static const size_t widths[][2] = {{1, 1},    {96, 1},   {128, 2},  {33, 31}, {129, 33},
                                       {144, 64}, {300, 65}, {16, 256}, {7, 531}};
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        CONFORMS(one_conv(26, widths[i][0], widths[i][1], plain(3, 3)), FLOAT_TOLERANCE, 1, 26);
    /* The longest sum of a published model. A back end may add its terms one after another. */
    CONFORMS(one_conv(5, 4096, 9, plain(3, 1)), 2 * FLOAT_TOLERANCE, 5);
}

TEST(transposed_convolutions) {
    const conv_settings cases[] = {transposed(2),   transposed(6),   transposed(10),
                                   {1, 1, 0, 3, 0}, {1, 1, 0, 3, 2}, {3, 2, 1, 5, 4}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CONFORMS(one_conv(200, i % 2 ? 32 : 9, i % 3 ? 27 : 4, cases[i]), FLOAT_TOLERANCE, 0, 1, 2,
                 127, 128, 191, 192, 200);
}

TEST(convolutions_of_fixed_rows_and_of_weights) {
    sample *s = sample_new("conv of fixed rows");
    build_symbol(&s->b, 1);
    value_id row = sample_floats(s, fixed_rows(1), 20), weight = sample_weight(s, TYPE_F32, 9, 20);
    sample_output(s, sample_conv(s, row, 6, transposed(4)));
    sample_output(s, sample_conv(s, weight, 6, plain(3, 2)));
    value_id repeated = sample_conv(s, row, 20, plain(3, 1));
    sample_output(s, build_add(&s->b, weight, repeated));
    value_id shifted = sample_conv(s, weight, 20, plain(3, 1));
    sample_output(s, build_add(&s->b, shifted, row));
    conv_settings conv = plain(1, 1);
    sample_output(s, build_conv(&s->b, weight, weight, sample_vector(s, 9, 0), &conv));
    CONFORMS(s, FLOAT_TOLERANCE, 1);
}

static sample *vocoder_block(size_t rows, size_t width, bool with_nan) {
    sample *s = sample_new("a vocoder's block of %zu%s", width, with_nan ? ", with a NaN" : "");
    value_id x = sample_floats(s, build_symbol(&s->b, rows), 16);
    if (with_nan) floats_of(s, x)[rows / 2 * 16 + 3] = NAN;
    add_channel_operations(s, x, 16);
    x = sample_conv(s, sample_snake(s, x, 1), width, transposed(4));
    for (size_t dilation = 1; dilation <= 9; dilation *= 3) {
        value_id h = sample_conv(s, sample_snake(s, x, 1), width, plain(7, dilation));
        h = sample_conv(s, sample_snake(s, h, 1), width, plain(1, 1));
        x = dilation == 3 ? build_add(&s->b, x, h) : build_add(&s->b, h, x);
    }
    /* This result may not lie on its addend, whose other rows it reads. */
    x = build_add(&s->b, sample_conv(s, x, width, plain(7, 9)), x);
    sample_output(s, sample_conv(s, x, 2, transposed(2)));
    return s;
}

TEST(a_block_of_a_vocoder_with_all_that_fuses) {
    CONFORMS(vocoder_block(110, 12, false), FLOAT_TOLERANCE, 0, 1, 110);
    CONFORMS(vocoder_block(6, 144, false), FLOAT_TOLERANCE, 6);
}

TEST(a_nan_reaches_just_the_rows_that_see_it) {
    CONFORMS(vocoder_block(60, 12, true), FLOAT_TOLERANCE, 30, 31, 60);
}

TEST(neither_fusion_threads_nor_the_weights_place_changes_a_bit) {
    sample *s = vocoder_block(60, 40, false);
    sample_finish(s);
    device *dev;
    FOR_EACH_DEVICE (dev) {
        if (!dev_index) continue;
        results wanted = run_once(s, dev);
        device *other = open_listed_device(dev_index, 3);
        rig r = rig_load(s, other, true);
        rig_plan(&r, &(plan_options){s->graph->bounds, .no_fusion = true});
        check_same_bits(rig_run(&r, s->graph->bounds), &wanted, "another plan");
        rig_close(&r);
        close_device(other);
        results_free(&wanted);
    }
    sample_free(s);
}

TEST(a_convolution_survives_extreme_values) {
    static const float sizes[] = {0x1p60f, -0x1p-60f};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sample *s = sample_new("conv of values near %g", sizes[i]);
        value_id x = build_scale(&s->b, sample_floats(s, build_symbol(&s->b, 20), 48), sizes[i]);
        value_id bias = build_scale(&s->b, sample_vector(s, 9, 0), sizes[i]);
        conv_settings conv = plain(7, 1);
        sample_output(s, build_conv(&s->b, sample_weight(s, TYPE_F32, 9, 336), x, bias, &conv));
        CONFORMS(s, FLOAT_TOLERANCE, 20);
    }
}

/* More than one side of a GPU's grid may count. */
TEST(more_than_65535_rows) {
    sample *s = sample_new("66,000 rows");
    value_id x = sample_floats(s, build_symbol(&s->b, 11000), 1);
    x = sample_snake(s, sample_conv(s, x, 1, transposed(6)), 1);
    sample_output(s, sample_conv(s, x, 1, plain(3, 9)));
    CONFORMS(s, FLOAT_TOLERANCE, 11000);
}

/* Two sequences of queries share one store of keys, which is then used again for others. */
static sample *two_attentions(size_t head_size, size_t key_count, size_t window) {
    enum { QUERIES = 2 * 70 };
    sample *s = sample_new("heads of %zu over %zu keys, window %zu", head_size, key_count, window);
    builder *b = &s->b;
    size_t pages = ceil_div(key_count, PAGE_TOKENS);
    row_count queries = build_symbol(b, QUERIES), keys = fixed_rows(2 * key_count);
    attention_context c = {.keys = build_kv_state(b, "keys", TYPE_F32, 2 * pages, head_size)};
    c.values = build_kv_state(b, "values", TYPE_F32, 2 * pages, head_size);
    c.positions = sample_ids(s, queries, 1, 1);
    c.sequences = sample_ids(s, queries, 1, 1);
    c.lengths = sample_ids(s, fixed_rows(2), 1, 1);
    c.pages = sample_ids(s, fixed_rows(2), pages, 1);
    value_id slots = sample_ids(s, keys, 1, 1);
    for (size_t i = 0; i < QUERIES; i++) {
        ids_of(s, c.sequences)[i] = i >= QUERIES / 2;
        ids_of(s, c.positions)[i] = (int32_t)(i % (QUERIES / 2) * (window ? 2 : 1));
    }
    for (size_t i = 0; i < 2 * pages; i++) ids_of(s, c.pages)[i] = (int32_t)i;
    for (size_t i = 0; i < 2 * key_count; i++)
        ids_of(s, slots)[i] = (int32_t)(i / key_count * pages * PAGE_TOKENS + i % key_count);
    ids_of(s, c.lengths)[0] = (int32_t)key_count;
    ids_of(s, c.lengths)[1] = (int32_t)key_count - 3;
    attention_settings settings = {2, 1, 3 / sqrtf((float)head_size), .window = window};
    for (int layer = 0; layer < 2; layer++) {
        build_store_keys(b, c.keys, sample_floats(s, keys, head_size), slots, head_size);
        build_store_values(b, c.values, sample_floats(s, keys, head_size), slots, head_size);
        sample_output(s,
                      build_attention(b, sample_floats(s, queries, 2 * head_size), &c, &settings));
    }
    return s;
}

TEST(attention_both_ways_and_across_sequences) {
    CONFORMS(two_attentions(64, 70, 0), FLOAT_TOLERANCE, 140);
    CONFORMS(two_attentions(128, 270, 129), FLOAT_TOLERANCE, 140);
    CONFORMS(two_attentions(128, 37, 0), FLOAT_TOLERANCE, 1, 140);
    CONFORMS(two_attentions(256, 8, 0), FLOAT_TOLERANCE, 2, 140);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(norms_activations_and_snake_at_awkward_widths),
        cmocka_unit_test(a_layer_norm_survives_a_large_mean_and_a_constant_row),
        cmocka_unit_test(snake_keeps_its_phase_at_large_angles),
        cmocka_unit_test(convolutions_pad_at_the_edges_of_the_run),
        cmocka_unit_test(convolutions_at_awkward_widths),
        cmocka_unit_test(transposed_convolutions),
        cmocka_unit_test(convolutions_of_fixed_rows_and_of_weights),
        cmocka_unit_test(a_block_of_a_vocoder_with_all_that_fuses),
        cmocka_unit_test(a_nan_reaches_just_the_rows_that_see_it),
        cmocka_unit_test(neither_fusion_threads_nor_the_weights_place_changes_a_bit),
        cmocka_unit_test(a_convolution_survives_extreme_values),
        cmocka_unit_test(more_than_65535_rows),
        cmocka_unit_test(attention_both_ways_and_across_sequences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
