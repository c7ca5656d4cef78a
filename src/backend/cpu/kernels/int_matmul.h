/* Products of block types with activations rounded to bytes, which have one scale for each block of
 * weights. Sums are exact integers inside a block, and floats across blocks.
 *
 * A tier gives dot_bytes(partial, weights, x), which adds four products to each lane, and says
 *
 *     UNSIGNED_WEIGHTS   its weight bytes are unsigned. They then carry a bias, which is cancelled
 *                        by starting each group's sum at -bias * (the sum of its activations).
 *     PARTIALS_16        a lane is two 16-bit sums. They may wrap on the way, but a run of them
 *                        must end in range. Weights of 8 bits take dot_signed_bytes instead.
 *     DOT_BY_LANE        if defined, it gives dot_bytes_by_lane instead, which picks one quad of x
 *                        for all lanes. */
#pragma once

#include "backend/cpu/kernels/vector_math.h"

/* How far ahead to fetch in each of a tier's streams. */
enum { STREAM_AHEAD = 4096 / STREAMS };

ALWAYS_INLINE bool is_wide(block_scheme s) {
    return PARTIALS_16 && (s.code_bits == 8 || s.codebook);
}

ALWAYS_INLINE int weight_bias(block_scheme s) {
    return !UNSIGNED_WEIGHTS || is_wide(s) ? 0 : s.codebook ? 128 : s.code_offset;
}

/* Quads summed before they are widened. Only types without an offset ever need to cut a group. */
ALWAYS_INLINE int run_quads(block_scheme s) {
    int quads = s.group_weights / 4;
    int largest = MAX(s.code_offset, (1 << s.code_bits) - 1 - s.code_offset);
    return PARTIALS_16 && !is_wide(s) && 2 * quads * largest * 127 > INT16_MAX ? quads / 2 : quads;
}

/* One large activation would coarsen a whole block of 256, so each span of it has its own step: a
 * whole multiple of the block's. The largest multiple keeps every sum within its integer. */
enum { SPAN_COLS = 128, MAX_SPANS = MAX_BLOCK_WEIGHTS / SPAN_COLS, MAX_MULTIPLE = 8 };

ALWAYS_INLINE int spans_of(block_scheme s) {
    return MAX(s.block_weights / SPAN_COLS, 1);
}

ALWAYS_INLINE int span_bundles(block_scheme s) {
    return s.block_weights / spans_of(s) / BUNDLE_CODES;
}

/* A prepared block: its bytes; its step; with several spans, their multiples; with a bias, each
 * group's starting sum; with a minimum, each group's sum in 16 bits (ordered 0, 2, 1, 3, ...), or
 * for a single group as a scaled float. */
ALWAYS_INLINE int prepared_multiples_at(block_scheme s) {
    return s.block_weights + 4;
}

ALWAYS_INLINE int prepared_starts_at(block_scheme s) {
    return prepared_multiples_at(s) + (spans_of(s) > 1 ? 4 * spans_of(s) : 0);
}

ALWAYS_INLINE int prepared_sums_at(block_scheme s) {
    return prepared_starts_at(s) + (weight_bias(s) ? 4 * scheme_groups(s) : 0);
}

ALWAYS_INLINE int prepared_size(block_scheme s) {
    return prepared_sums_at(s) + (!s.has_min ? 0 : s.scale_bits ? 2 * scheme_groups(s) : 4);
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
    return expanded_codes_at(s) + s.block_weights / 4;
}

enum { MAX_HEADER_LINES = 2 + MAX_BLOCK_GROUPS + MAX_BLOCK_GROUPS / 2 };

typedef vi line[2];

/* The sums of bytes 0 and 1, and of bytes 2 and 3, over a group's quads. */
ALWAYS_INLINE void sum_group(block_scheme s, const int8_t *codes, int *low, int *high) {
    typedef int16_t pairs __attribute__((vector_size(16)));
    typedef uint16_t unsigned_pairs __attribute__((vector_size(16)));
    pairs sums = {0};
    for (int at = 0; at < s.group_weights; at += (int)sizeof sums) {
        pairs bytes;
        memcpy(&bytes, codes + at, sizeof bytes);
        sums += (bytes >> 8) + ((pairs)((unsigned_pairs)bytes << 8) >> 8);
    }
    sums += (pairs){sums[4], sums[5], sums[6], sums[7], sums[0], sums[1], sums[2], sums[3]};
    sums += (pairs){sums[2], sums[3], sums[0], sums[1], sums[6], sums[7], sums[4], sums[5]};
    *low = sums[0];
    *high = sums[1];
}

/* Returns the block's step. */
ALWAYS_INLINE float round_spans(block_scheme s, const float *x, uint8_t *block,
                                int32_t *multiples) {
    multiples[0] = 1;
    if (spans_of(s) == 1) return round_to_bytes(x, s.block_weights, (int8_t *)block);
    int32_t tops[MAX_SPANS], top = 0;
    for (int i = 0; i < spans_of(s); i++) {
        tops[i] = largest_magnitude_bits(x + i * SPAN_COLS, SPAN_COLS);
        top = MAX(top, tops[i]);
    }
    float unit = float_from_bits((uint32_t)top) / MAX_MULTIPLE;
    for (int i = 0; i < spans_of(s); i++) {
        multiples[i] = 1;
        for (int m = 1; m < MAX_MULTIPLE; m++)
            multiples[i] += unit * (float)m < float_from_bits((uint32_t)tops[i]);
        round_below(unit * (float)multiples[i], x + i * SPAN_COLS, SPAN_COLS,
                    (int8_t *)block + i * SPAN_COLS);
    }
    memcpy(block + prepared_multiples_at(s), multiples, spans_of(s) * sizeof *multiples);
    return unit * (1.0f / 127);
}

ALWAYS_INLINE void prepare_bytes(block_scheme s, const float *x, size_t cols, uint8_t *block) {
    for (const float *end = x + cols; x < end; x += s.block_weights, block += prepared_size(s)) {
        int32_t multiples[MAX_SPANS];
        float step = round_spans(s, x, block, multiples);
        memcpy(block + s.block_weights, &step, sizeof step);
        for (int g = 0; g < scheme_groups(s) && (weight_bias(s) || s.has_min); g++) {
            int low, high, bias = weight_bias(s);
            sum_group(s, (const int8_t *)block + g * s.group_weights, &low, &high);
            uint32_t start = PARTIALS_16 ? (uint16_t)(-bias * low) | (uint32_t)(-bias * high) << 16
                                         : (uint32_t)(-bias * (low + high));
            int16_t sum = (int16_t)((low + high) * multiples[g * s.group_weights / SPAN_COLS]);
            float scaled_sum = step * (float)sum;
            int place = (g & ~3) | (g & 1) << 1 | (g >> 1 & 1);
            if (bias) memcpy(block + prepared_starts_at(s) + 4 * g, &start, 4);
            if (s.has_min && s.scale_bits) memcpy(block + prepared_sums_at(s) + 2 * place, &sum, 2);
            if (s.has_min && !s.scale_bits) memcpy(block + prepared_sums_at(s), &scaled_sum, 4);
        }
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

ALWAYS_INLINE vi load_codebook(block_scheme s, const int8_t *codebook) {
    if (!s.codebook) return (vi){0};
    uint8_t repeated[sizeof(vi)];
    for (size_t at = 0; at < sizeof repeated; at += 16) memcpy(repeated + at, codebook, 16);
    return (vi)((vu8)load_i(repeated) + (uint8_t)weight_bias(s));
}

ALWAYS_INLINE vi unpack_weights(block_scheme s, const uint8_t *bundle, int quad, int half,
                                vi codebook) {
    vi codes = unpack_quad(bundle, BUNDLE_QUADS, s.code_bits, quad, half);
    if (s.codebook) return look_up_bytes(codebook, codes);
    return (vi)((vu8)codes + (uint8_t)(weight_bias(s) - s.code_offset));
}

ALWAYS_INLINE vf load_factors(block_scheme s, const uint8_t *from) {
    if (!s.d_is_bf16) return load_f16(from);
    lanes_u16 halves;
    memcpy(&halves, from, sizeof halves);
    return (vf)(__builtin_convertvector(halves, vu) << 16);
}

/* Byte `index` of each lane, less the offset, as scale_run wants it. */
ALWAYS_INLINE vi scale_operand(block_scheme s, vi quad, int index) {
#if PARTIALS_16
    if (!is_wide(s)) return (vi)((vi16)byte_in_both_halves(quad, index) - (int16_t)s.scale_offset);
#endif
    return (vi)((vu)quad >> 8 * index & 0xff) - s.scale_offset;
}

ALWAYS_INLINE void expand_header(block_scheme s, const uint8_t *block, line *header) {
    const uint8_t *bundle = block + packed_scales_at(s) * PANEL_ROWS;
    UNROLL
    for (int half = 0; half < 2; half++) {
        header[0][half] = (vi)load_factors(s, block + half * 2 * LANES);
        if (s.has_min) header[1][half] = (vi)-load_factors(s, block + (2 + half) * 2 * LANES);
        UNROLL
        for (int q = 0; q < scale_quads(s); q++) {
            vi quad = unpack_quad(bundle, scale_quads(s), s.scale_bits, q, half);
            int min_quad = q - scheme_groups(s) / 4;
            if (min_quad >= 0) {
                header[expanded_mins_at(s) + 2 * min_quad][half] = quad & 0x00ff00ff;
                header[expanded_mins_at(s) + 2 * min_quad + 1][half] = (vi)((vu16)quad >> 8);
                continue;
            }
            UNROLL
            for (int i = 0; i < 4; i++)
                header[expanded_scales_at(s) + 4 * q + i][half] = scale_operand(s, quad, i);
        }
    }
}

ALWAYS_INLINE void prefetch_bytes(const uint8_t *at, size_t bytes) {
    UNROLL
    for (size_t done = 0; done < bytes; done += 64) __builtin_prefetch(at + done, 0, 2);
}

/* `bytes` is about what 32 columns take. Any batch of two tiles or more fetches them all. */
ALWAYS_INLINE void advance(read_ahead *ahead, size_t bytes) {
    prefetch_bytes(ahead->at, bytes * 5 / 8);
    ahead->at += ahead->step;
}

ALWAYS_INLINE void expand_blocks(block_scheme s, const uint8_t *packed, size_t blocks,
                                 const int8_t *levels, line *expanded) {
    vi codebook = load_codebook(s, levels);
    for (size_t b = 0; b < blocks; b++) {
        expand_header(s, packed, expanded);
        packed += packed_codes_at(s) * PANEL_ROWS;
        expanded += expanded_codes_at(s);
        for (int at = 0; at < s.block_weights; at += BUNDLE_CODES) {
            UNROLL
            for (int q = 0; q < BUNDLE_QUADS; q++) {
                expanded[q][0] = unpack_weights(s, packed, q, 0, codebook);
                expanded[q][1] = unpack_weights(s, packed, q, 1, codebook);
            }
            packed += s.code_bits * LINE_BYTES;
            expanded += BUNDLE_QUADS;
        }
    }
}

/* One block of a panel, and of each of `tokens` tokens. */
typedef struct {
    int tokens;
    bool is_packed; /* else `codes` is expanded */
    const line *header;
    const uint8_t *codes; /* of the current bundle */
    vi codebook;
    const uint8_t *const *prepared;
    size_t offset;
} block_operands;

ALWAYS_INLINE vi add_quad(block_scheme s, vi partial, vi weights, vi x, int quad) {
    (void)s, (void)quad;
#if PARTIALS_16
    if (is_wide(s)) return dot_signed_bytes(partial, weights, x);
#endif
#ifdef DOT_BY_LANE
    return dot_bytes_by_lane(partial, weights, x, quad % LANES);
#else
    return dot_bytes(partial, weights, x);
#endif
}

/* The partial sums of the run that starts at quad `first` of a bundle. */
ALWAYS_INLINE void sum_run(block_scheme s, block_operands in, int bundle, int first, int group,
                           line *partial) {
    UNROLL
    for (int t = 0; t < in.tokens; t++) {
        const uint8_t *start = in.prepared[t] + in.offset + prepared_starts_at(s) + 4 * group;
        partial[t][0] = partial[t][1] = weight_bias(s) ? splat_at(start) : (vi){0};
    }
    UNROLL
    for (int q = first; q < first + run_quads(s); q++) {
        line weights;
        UNROLL
        for (int half = 0; half < 2; half++) {
            weights[half] = in.is_packed ? unpack_weights(s, in.codes, q, half, in.codebook)
                                         : ((const line *)in.codes)[q][half];
            IN_REGISTER(weights[half]);
        }
        UNROLL
        for (int t = 0; t < in.tokens; t++) {
            const uint8_t *quads = in.prepared[t] + in.offset + bundle * BUNDLE_CODES;
#ifdef DOT_BY_LANE
            vi x = load_i(quads + q / LANES * sizeof x);
#else
            vi x = splat_at(quads + 4 * q);
#endif
            UNROLL
            for (int half = 0; half < 2; half++) {
                partial[t][half] = add_quad(s, partial[t][half], weights[half], x, q);
                /* Or the compiler regroups the sums, and spills the products. */
                IN_REGISTER(partial[t][half]);
            }
        }
    }
}

ALWAYS_INLINE vi scale_run(block_scheme s, vi sum, vi partial, const line *header, int group,
                           int half) {
    bool in_halves = PARTIALS_16 && !is_wide(s);
    if (!s.scale_bits)
        return in_halves ? dot_halves(sum, partial, splat_i(0x10001)) : sum + partial;
    vi scale = header[expanded_scales_at(s) + group][half];
    return in_halves ? dot_halves(sum, partial, scale) : sum + partial * scale;
}

ALWAYS_INLINE vf add_block(block_scheme s, vf total, vi sum, const line *header, int half,
                           const uint8_t *prepared) {
    vf step = (vf)splat_at(prepared + s.block_weights), d = (vf)header[0][half];
    const uint8_t *group_sums = prepared + prepared_sums_at(s);
    if (!s.has_min) return fma_f(to_float(sum), d * step, total);
    vf minus_dmin = (vf)header[1][half];
    if (!s.scale_bits)
        return fma_f(minus_dmin, (vf)splat_at(group_sums), fma_f(to_float(sum), d * step, total));
    vi mins = {0};
    UNROLL
    for (int pair = 0; pair < scheme_groups(s) / 2; pair++)
        mins = dot_halves(mins, header[expanded_mins_at(s) + pair][half],
                          splat_at(group_sums + 4 * pair));
    return fma_f(fma_f(to_float(mins), minus_dmin, to_float(sum) * d), step, total);
}

ALWAYS_INLINE void add_bundle(block_scheme s, block_operands in, int bundle, line *sums) {
    line partial[INT_TILE];
    UNROLL
    for (int first = 0; first < BUNDLE_QUADS; first += run_quads(s)) {
        int group = bundle * (BUNDLE_CODES / s.group_weights) + 4 * first / s.group_weights;
        sum_run(s, in, bundle, first, group, partial);
        UNROLL
        for (int t = 0; t < in.tokens; t++) {
            sums[t][0] = scale_run(s, sums[t][0], partial[t][0], in.header, group, 0);
            sums[t][1] = scale_run(s, sums[t][1], partial[t][1], in.header, group, 1);
        }
    }
}

/* Moves a span's sums into the block's. */
ALWAYS_INLINE void end_span(block_scheme s, block_operands in, int span, line *span_sums,
                            line *sums) {
    UNROLL
    for (int t = 0; t < in.tokens; t++) {
        const uint8_t *multiples = in.prepared[t] + in.offset + prepared_multiples_at(s);
        vi multiple = spans_of(s) > 1 ? splat_at(multiples + 4 * span) : splat_i(1);
        UNROLL
        for (int half = 0; half < 2; half++) {
            sums[t][half] += span_sums[t][half] * multiple;
            span_sums[t][half] = (vi){0};
        }
    }
}

ALWAYS_INLINE void add_to_totals(block_scheme s, block_operands in, int token, const line sums,
                                 float *totals) {
    UNROLL
    for (int half = 0; half < 2; half++)
        store_f(totals + half * LANES, add_block(s, load_f(totals + half * LANES), sums[half],
                                                 in.header, half, in.prepared[token] + in.offset));
}

/* The panels take turns at each bundle: memory serves streams best when they advance together. Each
 * has its own copy of the code, or the hardware would prefetch along the gap between them. */
ALWAYS_INLINE void multiply_packed_bytes(block_scheme s, panel_streams packed, size_t blocks,
                                         const int8_t *levels, const uint8_t *prepared,
                                         float *totals) {
    line headers[STREAMS][MAX_HEADER_LINES], sums[STREAMS] = {0}, span_sums[STREAMS] = {0};
    const uint8_t *own;
    block_operands in = {1, true, NULL, NULL, load_codebook(s, levels), &own, 0};
    size_t header_bytes = packed_codes_at(s) * PANEL_ROWS, bundle_bytes = s.code_bits * LINE_BYTES;
    int bundles = s.block_weights / BUNDLE_CODES;
    for (size_t b = 0; b < blocks; b++, prepared += prepared_size(s)) {
        packed.first += header_bytes;
        for (int bundle = 0; bundle < bundles; bundle++, packed.first += bundle_bytes) {
            UNROLL
            for (size_t i = 0; i < STREAMS; i++) {
                if (i >= packed.count) continue;
                own = fresh(prepared);
                in.header = headers[i];
                in.codes = fresh(packed.first + i * packed.gap);
                if (bundle == 0) {
                    const uint8_t *block = in.codes - header_bytes;
                    prefetch_bytes(block + STREAM_AHEAD, header_bytes);
                    expand_header(s, block, headers[i]);
                    sums[i][0] = sums[i][1] = span_sums[i][0] = span_sums[i][1] = (vi){0};
                }
                prefetch_bytes(in.codes + STREAM_AHEAD, bundle_bytes);
                add_bundle(s, in, bundle, &span_sums[i]);
                if ((bundle + 1) % span_bundles(s) == 0)
                    end_span(s, in, bundle / span_bundles(s), &span_sums[i], &sums[i]);
                if (bundle == bundles - 1)
                    add_to_totals(s, in, 0, sums[i], totals + i * PANEL_ROWS);
            }
        }
    }
}

ALWAYS_INLINE void multiply_expanded_bytes(block_scheme s, const line *expanded, size_t blocks,
                                           const uint8_t *const *prepared, size_t offset,
                                           read_ahead ahead, float *totals) {
    const uint8_t *rows[INT_TILE];
    memcpy(rows, prepared, sizeof rows);
    block_operands in = {.tokens = INT_TILE, .prepared = rows, .offset = offset};
    for (size_t b = 0; b < blocks; b++) {
        in.header = expanded;
        in.codes = (const uint8_t *)(expanded + expanded_codes_at(s));
        line sums[INT_TILE], span_sums[INT_TILE];
        UNROLL
        for (int t = 0; t < INT_TILE; t++)
            sums[t][0] = sums[t][1] = span_sums[t][0] = span_sums[t][1] = (vi){0};
        for (int span = 0; span < spans_of(s); span++) {
            for (int i = 0; i < span_bundles(s); i++) {
                advance(&ahead, s.code_bits * LINE_BYTES);
                add_bundle(s, in, span * span_bundles(s) + i, span_sums);
                in.codes += BUNDLE_QUADS * LINE_BYTES;
            }
            end_span(s, in, span, span_sums, sums);
        }
        totals = fresh(totals);
        UNROLL
        for (int t = 0; t < INT_TILE; t++)
            add_to_totals(s, in, t, sums[t], totals + t * GROUP_ROWS);
        expanded += expanded_lines(s);
        in.offset += prepared_size(s);
    }
}
