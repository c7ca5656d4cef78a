/* What kernels assume of the table. tests/program/test_quant.py checks the values themselves. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "quant/half.h"
#include "support/random_tensor.h"
#include "support/unit.h"

enum { COLS = 256, ROWS = 256 };

static uint8_t bytes[ROWS * COLS * sizeof(float) + 1];
static float weights[ROWS * COLS];

static int groups_of(const type_info *info) {
    return info->scheme.block_weights / info->scheme.group_weights;
}

TEST(types_are_found_by_number_and_name) {
    const type_info *info;
    for (size_t t = 0; (info = type_info_at(t)); t++) {
        CHECK(type_info_of(info->type) == info && type_info_named(info->name) == info);
    }
    CHECK(type_info_named("q4_k")->type == TYPE_Q4_K);
    CHECK(!type_info_named("TQ2_0") && !type_info_of(35));
    assert_string_equal(type_name(35), "TQ2_0");
    CHECK(!type_name(4) && !type_name(UINT32_MAX));
}

static void check_fields(const type_info *info, const block_fields *fields) {
    const block_scheme *scheme = &info->scheme;
    for (int i = 0; i < scheme->block_weights; i++)
        CHECK(block_code(scheme, fields, i) >> scheme->code_bits == 0);
    for (int code = 0; scheme->codebook && code < 16; code++)
        CHECK(abs(scheme->codebook[code]) <= scheme->codebook_reach);
    for (int g = 0; g < groups_of(info); g++) {
        if (scheme->scale_bits)
            CHECK(((fields->scale[g] + scheme->scale_offset) | fields->min[g]) >>
                      scheme->scale_bits ==
                  0);
        else
            CHECK(fields->scale[g] == 1 && fields->min[g] == scheme->has_min);
        if (!scheme->has_min) CHECK(fields->min[g] == 0 && fields->dmin == 0);
    }
    float d = fields->d;
    CHECK(isnan(d) || d == (scheme->scale_kind == SCALE_E8M0 ? bf16_to_f32(f32_to_bf16(d))
                                                             : f16_to_f32(f32_to_f16(d))));
}

TEST(any_bytes_decode_within_the_scheme_and_are_judged_finite_rightly) {
    rng generator = {1};
    uint8_t *block = bytes + 1;
    const type_info *info;
    for (size_t t = 0; (info = type_info_at(t)); t++) {
        int refused = 0;
        for (int trial = 0; trial < 4000; trial++) {
            for (size_t i = 0; i < info->block_bytes; i++) block[i] = (uint8_t)rng_next(&generator);
            if (info->decode) {
                block_fields fields;
                memset(&fields, 0xff, sizeof fields);
                info->decode(block, &fields);
                check_fields(info, &fields);
            }
            type_decode_row(info->type, block, info->scheme.block_weights, weights);
            bool finite = true;
            for (int i = 0; i < info->scheme.block_weights; i++)
                finite &= isfinite(weights[i]) != 0;
            CHECK(type_row_is_finite(info->type, block, info->scheme.block_weights) == finite);
            refused += !finite;
        }
        CHECK_THAT(refused > 0 || info->type == TYPE_I32 || info->type == TYPE_NVFP4, "%s",
                   info->name);
    }
}

TEST(random_tensors_are_centred_and_scaled) {
    const type_info *info;
    for (size_t t = 0; (info = type_info_at(t)); t++) {
        if (info->type == TYPE_I32) continue;
        random_tensor(info->type, ROWS, COLS, 7, bytes);
        type_decode_row(info->type, bytes, COUNT_OF(weights), weights);
        double mean = 0, square = 0;
        for (size_t i = 0; i < COUNT_OF(weights); i++) {
            mean += weights[i] * sqrt(COLS) / (ROWS * COLS);
            square += weights[i] * weights[i] / ROWS;
        }
        CHECK_THAT(fabs(mean) < 0.06 && square > 0.8 && square < 1.4, "%s: %g %g", info->name, mean,
                   square);
    }
}

static void check_extreme(const type_info *info, extreme levels, extreme scales) {
    const block_scheme *scheme = &info->scheme;
    extreme_tensor(info->type, 2, scheme->block_weights, levels, scales, bytes);
    block_fields fields;
    info->decode(bytes + info->block_bytes, &fields);
    int sign = levels == EXTREME_HIGHEST ? 1 : -1;
    for (int i = 0; i < scheme->block_weights; i++)
        for (int code = 0; code < 1 << scheme->code_bits; code++)
            CHECK(sign * scheme_level(scheme, fields.code[i]) >= sign * scheme_level(scheme, code));
    int stored = scales == EXTREME_HIGHEST ? (1 << scheme->scale_bits) - 1 : 0;
    for (int g = 0; scheme->scale_bits && g < groups_of(info); g++)
        CHECK(fields.scale[g] + scheme->scale_offset == stored &&
              fields.min[g] == stored * scheme->has_min);
    CHECK(fields.d > 0 && (fields.dmin > 0) == scheme->has_min);
}

TEST(extreme_tensors_reach_the_ends) {
    const type_info *info;
    for (size_t t = 0; (info = type_info_at(t)); t++) {
        if (info->scheme.lattice || info->type == TYPE_NVFP4) continue;
        for (int ends = 0; info->decode && ends < 4; ends++)
            check_extreme(info, ends & 1, ends >> 1);
    }
}

/* The largest error over one row, as a share of the grid's step for weights within +-`reach`. */
static float round_trip_error(const type_info *info, float reach) {
    float back[COLS], worst = 0;
    type_encode_row(info->type, weights, COLS, bytes + 1);
    CHECK_THAT(type_row_is_finite(info->type, bytes + 1, COLS), "%s at %g", info->name, reach);
    type_decode_row(info->type, bytes + 1, COLS, back);
    for (int i = 0; i < COLS; i++) worst = fmaxf(worst, fabsf(back[i] - weights[i]));
    /* d cannot be finer than F16's smallest number. */
    float step = 2 * reach / (float)((1 << info->scheme.code_bits) - 1);
    return worst / (step + fminf(2 * reach + FLT_MIN, 0x1p-18f));
}

TEST(quantizers_hold_blocks_of_any_size_and_sign) {
    static const float reaches[] = {0, 1e-44f, 1e-38f, 1e-20f, 1e-7f, 1e-5f, 1e-3f, 1, 6e4f};
    static const float spans[][2] = {{-1, 1}, {0.5f, 1}, {-1, -0.5f}, {1, 1}, {-1, -1}};
    rng generator = {2};
    const type_info *info;
    for (size_t t = 0; (info = type_info_at(t)); t++) {
        for (size_t trial = 0; info->quantize && trial < 900; trial++) {
            float reach = reaches[trial % COUNT_OF(reaches)];
            const float *span = spans[trial % COUNT_OF(spans)];
            for (int i = 0; i < COLS; i++) {
                weights[i] = reach * (span[0] + (span[1] - span[0]) * (float)rng_unit(&generator));
                if (trial % 2 && i >= 32) weights[i] *= i < 64 ? 0 : 32.0f / (float)(i & ~31);
            }
            float error = round_trip_error(info, reach);
            CHECK_THAT(error <= 1.5f, "%s, trial %zu: %g steps", info->name, trial, error);
        }
    }
}

TEST(a_weight_that_cannot_be_held_is_never_hidden) {
    static const float unfit[] = {NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 1e9f, -1e9f};
    const type_info *info;
    for (size_t t = 0; (info = type_info_at(t)); t++) {
        if (!info->quantize && info->type != TYPE_F16) continue;
        for (size_t trial = 0; trial < COUNT_OF(unfit) * COLS; trial += 3) {
            for (int i = 0; i < COLS; i++) weights[i] = (float)(i % 7 - 3);
            weights[trial % COLS] = unfit[trial / COLS];
            type_encode_row(info->type, weights, COLS, bytes);
            CHECK_THAT(!type_row_is_finite(info->type, bytes, COLS), "%s, trial %zu", info->name,
                       trial);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_are_found_by_number_and_name),
        cmocka_unit_test(any_bytes_decode_within_the_scheme_and_are_judged_finite_rightly),
        cmocka_unit_test(random_tensors_are_centred_and_scaled),
        cmocka_unit_test(extreme_tensors_reach_the_ends),
        cmocka_unit_test(quantizers_hold_blocks_of_any_size_and_sign),
        cmocka_unit_test(a_weight_that_cannot_be_held_is_never_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
