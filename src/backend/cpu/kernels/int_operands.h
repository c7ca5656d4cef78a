/* The forms in which int_matmul.h takes its operands: activations prepared, and weights unpacked or
 * expanded. It explains the tier's settings. */
#pragma once

#include "backend/cpu/kernels/lattice.h"
#include "backend/cpu/kernels/magnitudes.h"
#include "backend/cpu/kernels/vector_lanes.h"

ALWAYS_INLINE int largest_level(block_scheme s) {
    if (s.codebook_reach) return s.codebook_reach;
    return MAX(s.code_offset, (1 << s.code_bits) - 1 - s.code_offset);
}

ALWAYS_INLINE bool is_wide(block_scheme s) {
    return PARTIALS_16 && largest_level(s) > 64;
}

ALWAYS_INLINE bool by_magnitudes(block_scheme s) {
#ifdef BY_MAGNITUDES
    if (is_wide(s)) return true;
#endif
    (void)s;
    return false;
}

/* The lines of an expanded quad. A longer block's versions would not fit in the L1 cache. */
ALWAYS_INLINE int quad_lines(block_scheme s) {
    return by_magnitudes(s) && s.block_weights == BUNDLE_CODES ? QUAD_VERSIONS : 1;
}

ALWAYS_INLINE int weight_bias(block_scheme s) {
    return !UNSIGNED_WEIGHTS || is_wide(s) ? 0 : s.codebook_reach + s.code_offset;
}

/* E4M3 scales span too many bits for an integer sum. */
ALWAYS_INLINE bool float_scales(block_scheme s) {
    return FLOAT_SCALES || s.scale_kind == SCALE_E4M3;
}

/* Quads summed before they are widened. */
ALWAYS_INLINE int run_quads(block_scheme s) {
    int quads = s.group_weights / 4, most = INT16_MAX / (2 * largest_level(s) * 127);
    return !PARTIALS_16 || is_wide(s) || most >= quads ? quads : most >= 4 ? 4 : 2;
}

ALWAYS_INLINE int runs_of(block_scheme s) {
    return s.block_weights / 4 / run_quads(s);
}

/* One large activation would coarsen a whole block of 256, so each span of it has its own step. */
enum { SPAN_COLS = 128 };

ALWAYS_INLINE int spans_of(block_scheme s) {
    return MAX(s.block_weights / SPAN_COLS, 1);
}

ALWAYS_INLINE int span_bundles(block_scheme s) {
    return s.block_weights / spans_of(s) / BUNDLE_CODES;
}

/* A prepared block: its bytes; each span's step; with a bias, each run's starting sum; with a
 * minimum, each group's sum in 16 bits (ordered 0, 2, 1, 3, ...), or for a single group as a scaled
 * float. */
ALWAYS_INLINE int prepared_starts_at(block_scheme s) {
    return s.block_weights + 4 * spans_of(s);
}

ALWAYS_INLINE int prepared_sums_at(block_scheme s) {
    return prepared_starts_at(s) + (weight_bias(s) ? 4 * runs_of(s) : 0);
}

ALWAYS_INLINE int prepared_size(block_scheme s) {
    return prepared_sums_at(s) + (!s.has_min ? 0 : s.scale_bits ? 2 * scheme_groups(s) : 4);
}

/* For products, where its bundles' signs may follow it. */
ALWAYS_INLINE int prepared_stride(block_scheme s) {
    int bundles = by_magnitudes(s) ? s.block_weights / BUNDLE_CODES : 0;
    return prepared_size(s) + bundles * (int)sizeof(bundle_signs);
}

/* An expanded block, in lines: d; -dmin; the scales; the minimums in pairs; the weight bytes. */
ALWAYS_INLINE int expanded_scales_at(block_scheme s) {
    return 1 + s.has_min;
}

ALWAYS_INLINE int expanded_mins_at(block_scheme s) {
    return expanded_scales_at(s) + (s.scale_bits ? scheme_groups(s) : 0);
}

ALWAYS_INLINE int expanded_codes_at(block_scheme s) {
    return expanded_mins_at(s) + (s.scale_bits && s.has_min ? scheme_groups(s) / 2 : 0);
}

ALWAYS_INLINE int expanded_lines(block_scheme s) {
    return expanded_codes_at(s) + s.block_weights / 4 * quad_lines(s);
}

enum { MAX_HEADER_LINES = 2 + MAX_BLOCK_GROUPS + MAX_BLOCK_GROUPS / 2 };

/* The sums of bytes 0 and 1, and of bytes 2 and 3, over some quads. */
ALWAYS_INLINE void sum_quads(const int8_t *codes, int quads, int *low, int *high) {
    typedef int16_t pairs __attribute__((vector_size(16)));
    typedef uint16_t unsigned_pairs __attribute__((vector_size(16)));
    pairs sums = {0};
    for (int at = 0; at < 4 * quads; at += (int)sizeof sums) {
        pairs bytes = {0};
        memcpy(&bytes, codes + at, MIN(4 * (size_t)quads, sizeof bytes));
        sums += (bytes >> 8) + ((pairs)((unsigned_pairs)bytes << 8) >> 8);
    }
    sums += (pairs){sums[4], sums[5], sums[6], sums[7], sums[0], sums[1], sums[2], sums[3]};
    sums += (pairs){sums[2], sums[3], sums[0], sums[1], sums[6], sums[7], sums[4], sums[5]};
    *low = sums[0];
    *high = sums[1];
}

ALWAYS_INLINE void prepare_bytes(block_scheme s, const float *x, size_t cols, uint8_t *block) {
    int span_cols = s.block_weights / spans_of(s);
    for (const float *end = x + cols; x < end; x += s.block_weights, block += prepared_size(s)) {
        float step = 0;
        for (int span = 0; span < spans_of(s); span++) {
            step =
                round_to_bytes(x + span * span_cols, span_cols, (int8_t *)block + span * span_cols);
            memcpy(block + s.block_weights + 4 * span, &step, sizeof step);
        }
        if (s.cell_weights) order_for_lattice(s, block);
        int low, high, bias = weight_bias(s);
        for (int run = 0; run < runs_of(s) && bias; run++) {
            sum_quads((const int8_t *)block + 4 * run * run_quads(s), run_quads(s), &low, &high);
            uint32_t start = PARTIALS_16 ? (uint16_t)(-bias * low) | (uint32_t)(-bias * high) << 16
                                         : (uint32_t)(-bias * (low + high));
            memcpy(block + prepared_starts_at(s) + 4 * run, &start, 4);
        }
        for (int g = 0; g < scheme_groups(s) && s.has_min; g++) {
            sum_quads((const int8_t *)block + g * s.group_weights, s.group_weights / 4, &low,
                      &high);
            int16_t sum = (int16_t)(low + high);
            float scaled_sum = step * (float)sum;
            int place = (g & ~3) | (g & 1) << 1 | (g >> 1 & 1);
            if (s.scale_bits)
                memcpy(block + prepared_sums_at(s) + 2 * place, &sum, 2);
            else
                memcpy(block + prepared_sums_at(s), &scaled_sum, 4);
        }
    }
}

ALWAYS_INLINE void prepare_for_products(block_scheme s, const float *x, size_t cols,
                                        uint8_t *block) {
    for (const float *end = x + cols; x < end; x += s.block_weights, block += prepared_stride(s)) {
        if (!by_magnitudes(s)) prepare_bytes(s, x, s.block_weights, block);
#ifdef BY_MAGNITUDES
        for (int span = 0; by_magnitudes(s) && span < spans_of(s); span++) {
            int first = span * span_bundles(s), at = first * BUNDLE_CODES;
            float step = round_to_magnitudes(x + at, span_bundles(s) * BUNDLE_CODES, block + at,
                                             (bundle_signs *)(block + prepared_size(s)) + first);
            memcpy(block + s.block_weights + 4 * span, &step, sizeof step);
        }
#endif
    }
}

ALWAYS_INLINE vi unpack_quad(const uint8_t *bundle, int quads, int bits, int quad, int half) {
    vu values = {0};
    UNROLL
    for (int l = 0; l < bundle_lines(quads, bits); l++) {
        quad_piece piece = piece_in_line(quads, bits, quad, l);
        values |=
            (vu)load_i(bundle + l * LINE_BYTES + half * sizeof(vi)) >> piece.shift & piece.mask;
    }
    return (vi)values;
}

ALWAYS_INLINE vi load_codebook(block_scheme s) {
    if (!s.codebook_reach) return (vi){0};
    uint8_t repeated[sizeof(vi)];
    for (size_t at = 0; at < sizeof repeated; at += 16) memcpy(repeated + at, s.codebook, 16);
    return (vi)((vu8)load_i(repeated) + (uint8_t)weight_bias(s));
}

ALWAYS_INLINE vi unpack_weights(block_scheme s, const uint8_t *bundle, int quad, int half,
                                vi codebook) {
    /* A lattice's bundle is what bundle_codes made of it. */
    vi codes = s.cell_weights ? unpack_quad(bundle + quad / 2 * LINE_BYTES, 2, 4, quad % 2, half)
                              : unpack_quad(bundle, BUNDLE_QUADS, s.code_bits, quad, half);
    if (s.codebook_reach) return look_up_bytes(codebook, codes);
    return (vi)((vu8)codes + (uint8_t)(weight_bias(s) - s.code_offset));
}

ALWAYS_INLINE vf load_factors(block_scheme s, const uint8_t *from) {
    if (s.scale_kind == SCALE_E4M3) return splat_f(1);
    if (s.scale_kind != SCALE_E8M0) return load_f16(from);
    lanes_u16 halves;
    memcpy(&halves, from, sizeof halves);
    return (vf)(__builtin_convertvector(halves, vu) << 16);
}

/* Byte `index` of each lane, less the offset, as scale_run wants it. */
ALWAYS_INLINE vi scale_operand(block_scheme s, vi quad, int index, vf d) {
#if PARTIALS_16
    if (!is_wide(s) && !float_scales(s))
        return (vi)((vi16)byte_in_both_halves(quad, index) - (int16_t)s.scale_offset);
#endif
    vi scale = (vi)((vu)quad >> 8 * index & 0xff);
    if (!float_scales(s)) return scale - s.scale_offset;
    if (FLOAT_SCALES && (index == 1 || index == 2)) /* on x86, one instruction and not two */
        scale = look_up_bytes(quad, (vi)((vu)(lane_numbers() % 4 * 4 + index) | 0x80808000));
    /* Both products are exact. */
    if (s.scale_offset) return (vi)fma_f(to_float(scale), d, d * (float)-s.scale_offset);
    if (s.scale_kind != SCALE_E4M3) return (vi)(to_float(scale) * d);
    vf normal = (vf)((scale << 20) + ((127 + 2) << 23));
    return (vi)(select_f(scale < 8, to_float(scale), normal) * d);
}

ALWAYS_INLINE void expand_header(block_scheme s, const uint8_t *block, line *header) {
    const uint8_t *bundle = block + packed_scales_at(s) * PANEL_ROWS;
    UNROLL
    for (int half = 0; half < 2; half++) {
        header[0][half] =
            (vi)(load_factors(s, block + half * 2 * LANES) * (1.0f / (float)(1 << s.scale_shift)));
        if (s.has_min) header[1][half] = (vi)-load_factors(s, block + (2 + half) * 2 * LANES);
        UNROLL
        for (int q = 0; q < scale_quads(s); q++) {
            vi quad = unpack_quad(bundle, scale_quads(s), s.scale_bits, q, half);
            if (s.scale_kind == SCALE_ODD) quad += quad + 0x01010101;
            int min_quad = q - scheme_groups(s) / 4;
            if (min_quad >= 0) {
                header[expanded_mins_at(s) + 2 * min_quad][half] = quad & 0x00ff00ff;
                header[expanded_mins_at(s) + 2 * min_quad + 1][half] = (vi)((vu16)quad >> 8);
                continue;
            }
            UNROLL
            for (int i = 0; i < 4; i++)
                header[expanded_scales_at(s) + 4 * q + i][half] =
                    scale_operand(s, quad, i, (vf)header[0][half]);
        }
    }
}

ALWAYS_INLINE void expand_blocks(block_scheme s, const uint8_t *packed, size_t blocks,
                                 line *expanded) {
    vi codebook = load_codebook(s);
    for (size_t b = 0; b < blocks; b++) {
        expand_header(s, packed, expanded);
        line points[MAX_POINT_LINES], nibbles[NIBBLE_LINES];
        look_up_block(s, packed, points);
        expanded += expanded_codes_at(s);
        for (int bundle = 0; bundle < s.block_weights / BUNDLE_CODES; bundle++) {
            const uint8_t *codes = bundle_codes(s, packed, bundle, points, nibbles);
            UNROLL
            for (int q = 0; q < BUNDLE_QUADS; q++, expanded += quad_lines(s)) {
                line levels = {unpack_weights(s, codes, q, 0, codebook),
                               unpack_weights(s, codes, q, 1, codebook)};
                write_versions(levels, quad_lines(s), expanded);
            }
        }
        packed += packed_block_size(s) * PANEL_ROWS;
    }
}
