/* The conformance suite: operations on the heads of a row, and routers. */
#include <math.h>

#include "support/devices.h"
#include "support/rig.h"
#include "support/unit.h"

enum { TOKENS = 19 };

static const size_t shapes[][2] = {{1, 1}, {1, 700}, {5, 3}, {3, 128}, {20, 67}};

TEST(one_value_for_each_head) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        size_t heads = shapes[i][0], size = shapes[i][1];
        sample *s = sample_new("a value for each of %zu heads of %zu", heads, size);
        builder *b = &s->b;
        row_count tokens = build_symbol(b, TOKENS);
        value_id x = strided_floats(s, tokens, heads * size),
                 each = strided_floats(s, tokens, heads);
        value_id fixed = sample_vector(s, heads, 0), sum = build_add(b, x, each);
        sample_output(s, build_mul(b, sum, fixed));
        value_id product = build_mul(b, x, each);
        sample_output(s, build_add(b, product, fixed));
        sample_output(s, build_sum_heads(b, x, heads));
        /* A fused addend has a value for each column. */
        product = build_matmul(b, sample_weight(s, TYPE_F32, heads * size, heads), each);
        sample_output(s, build_add(b, product, each));
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, TOKENS);
    }
}

TEST(slices_repeats_and_concatenations) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        size_t heads = shapes[i][0], size = shapes[i][1];
        sample *s = sample_new("slices of %zu heads of %zu", heads, size);
        builder *b = &s->b;
        value_id x = strided_floats(s, build_symbol(b, TOKENS), heads * (size + 3));
        value_id part = sample_output(s, build_slice_heads(b, x, heads, 2, size));
        value_id repeated = build_repeat(b, part, 3);
        sample_output(s, build_concat(b, repeated, x, heads));
        sample_output(s, build_concat(b, x, part, 1));
        CONFORMS(s, 0, 0, 1, TOKENS);
    }
}

TEST(hadamard_rotations) {
    for (size_t size = 32; size <= MAX_HEAD_SIZE; size *= 2) {
        sample *s = sample_new("Hadamard of %zu", size);
        value_id x = strided_floats(s, build_symbol(&s->b, 5), 3 * size);
        value_id rotated = build_hadamard(&s->b, x, size);
        sample_output(s, build_hadamard(&s->b, rotated, 32));
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, 5);
    }
}

TEST(a_matrix_for_each_head) {
    for (size_t heads = 3; heads <= MAX_TOP_K; heads += MAX_TOP_K - 3) {
        sample *s = sample_new("a matrix for each of %zu heads", heads);
        value_id x = sample_exact_floats(s, build_symbol(&s->b, TOKENS), heads * 64);
        value_id ids = sample_output(s, build_head_numbers(&s->b, x, heads));
        sample_output(
            s, build_expert_matmul(&s->b, sample_experts(s, TYPE_Q8_0, heads, 9, 64), x, ids));
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, TOKENS);
    }
}

TEST(routers_with_groups_biases_and_scales) {
    /* Experts, those used, groups and those used. */
    static const size_t routers[][4] = {{2, 1, 0, 0},   {64, 4, 0, 0},   {12, 4, 6, 2},
                                        {256, 8, 8, 4}, {192, 3, 64, 1}, {512, 10, 0, 0}};
    for (size_t i = 0; i < COUNT_OF(routers); i++) {
        size_t experts = routers[i][0], k = routers[i][1];
        sample *s = sample_new("a router of %zu experts", experts);
        builder *b = &s->b;
        row_count tokens = build_symbol(b, TOKENS);
        value_id x = sample_floats(s, tokens, experts);
        for (size_t j = 0; j < TOKENS * experts; j++)
            floats_of(s, x)[j] = 100 + (float)sample_pick(s, j < 9 * experts ? 5 : 500) / 64;
        floats_of(s, x)[TOKENS * experts - 1] = NAN;
        value_id ids = sample_output(
            s, build_top_k_in_groups(b, x, k, (group_settings){routers[i][2], routers[i][3]}));
        sample_output(s, build_take(b, x, ids, TAKE_PLAIN, 0));
        sample_output(s, build_take(b, x, ids, TAKE_NORMALIZED, 30));
        sample_output(s, build_take(b, x, ids, TAKE_SOFTMAX, 0));
        sample_output(s, build_take(b, sample_vector(s, experts, 1), ids, TAKE_PLAIN, 0));
        sample_output(s, build_gather(b, sample_weight(s, TYPE_F32, experts, 37), ids));
        sample_output(s, build_gather(b, sample_weight(s, TYPE_Q8_0, experts, 64), ids));
        CONFORMS(s, FLOAT_TOLERANCE, 0, 1, TOKENS);
    }
}

TEST(an_id_out_of_range_is_an_error) {
    for (int takes = 0; takes < 2; takes++) {
        sample *s = sample_new("several ids");
        value_id ids = sample_ids(s, build_symbol(&s->b, TOKENS), 3, 7);
        sample_output(s, takes ? build_take(&s->b, sample_vector(s, 7, 0), ids, TAKE_PLAIN, 0)
                               : build_gather(&s->b, sample_weight(s, TYPE_F32, 7, 5), ids));
        sample_finish(s);
        check_range_is_enforced(s, ids, 3 * TOKENS - 1, 7);
        sample_free(s);
    }
}

TEST(positions_with_axes_and_scales) {
    enum { AXES = 3, PAIRS = 22 };
    sample *s = sample_new("positions");
    builder *b = &s->b;
    row_count tokens = build_symbol(b, TOKENS);
    value_id positions = sample_ids(s, tokens, AXES, 1 << 18);
    ids_of(s, positions)[0] = 16383, ids_of(s, positions)[AXES] = 16384;
    value_id frequencies = sample_weight(s, TYPE_F32, AXES, PAIRS);
    for (size_t i = 0; i < AXES * PAIRS; i++)
        if (i % PAIRS % AXES != i / PAIRS) floats_of(s, frequencies)[i] = 0;
    sample_output(s, build_rope_table(b, positions, frequencies, 1.25f));
    sample_output(s, build_position_scale(b, build_view_cols(b, positions, 0, 1), 0.1f, 16384));
    CONFORMS(s, FLOAT_TOLERANCE, 0, 1, TOKENS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_value_for_each_head),
        cmocka_unit_test(slices_repeats_and_concatenations),
        cmocka_unit_test(hadamard_rotations),
        cmocka_unit_test(a_matrix_for_each_head),
        cmocka_unit_test(routers_with_groups_biases_and_scales),
        cmocka_unit_test(an_id_out_of_range_is_an_error),
        cmocka_unit_test(positions_with_axes_and_scales),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
