/* Products of block types with activations rounded to bytes, which have one step for each span of
 * columns. Sums are exact integers inside a group of weights, and floats across spans.
 *
 * A tier gives dot_bytes(partial, weights, x), which adds four products to each lane, and says
 *
 *     UNSIGNED_WEIGHTS   its weight bytes are unsigned. They then carry a bias, which is cancelled
 *                        by starting each run's sum at -bias * (the sum of its activations).
 *     PARTIALS_16        a lane is two 16-bit sums. They may wrap on the way, but a run of them
 *                        must end in range. Weights of 8 bits take dot_signed_bytes instead.
 *     FLOAT_SCALES       a group's sum is scaled as a float, which takes one multiply, and not as
 *                        an integer.
 *     REGISTERS          how many vectors it has.
 *     BY_MAGNITUDES      if defined, weights of 8 bits go through magnitudes.h instead.
 *     DOT_BY_LANE        if defined, it gives dot_bytes_by_lane instead, which picks one quad of x
 *                        for all lanes. */
#pragma once

#include "backend/cpu/kernels/int_operands.h"
#include "backend/cpu/kernels/prefetch.h"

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
#if PARTIALS_16 && !defined(BY_MAGNITUDES)
    if (is_wide(s)) return dot_signed_bytes(partial, weights, x);
#endif
#ifdef DOT_BY_LANE
    return dot_bytes_by_lane(partial, weights, x, quad % LANES);
#else
    return dot_bytes(partial, weights, x);
#endif
}

#ifdef BY_MAGNITUDES
ALWAYS_INLINE void sum_by_magnitudes(block_scheme s, block_operands in, int bundle, line *sums) {
    UNROLL
    for (int q = 0; q < BUNDLE_QUADS; q += 2) {
        line unpacked[2];
        UNROLL
        for (int i = 0; i < 4; i++)
            if (in.is_packed)
                unpacked[i / 2][i % 2] = unpack_weights(s, in.codes, q + i / 2, i % 2, in.codebook);
        const line *weights = in.is_packed ? unpacked : (const line *)in.codes + q * quad_lines(s);
        UNROLL
        for (int t = 0; t < in.tokens; t++) {
            const uint8_t *block = in.prepared[t] + in.offset;
            add_two_quads(weights, !in.is_packed && quad_lines(s) > 1,
                          block + bundle * BUNDLE_CODES,
                          (const bundle_signs *)(block + prepared_size(s)) + bundle, q, sums[t]);
        }
    }
}
#endif

/* The partial sums of the run that starts at quad `first` of a bundle. */
ALWAYS_INLINE void sum_run(block_scheme s, block_operands in, int bundle, int first,
                           line *partial) {
#ifdef BY_MAGNITUDES
    if (is_wide(s)) {
        sum_by_magnitudes(s, in, bundle, partial);
        return;
    }
#endif
    int run = bundle * (BUNDLE_QUADS / run_quads(s)) + first / run_quads(s);
    UNROLL
    for (int t = 0; t < in.tokens; t++) {
        const uint8_t *start = in.prepared[t] + in.offset + prepared_starts_at(s) + 4 * run;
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
    if (float_scales(s) && in_halves) partial = dot_halves((vi){0}, partial, splat_i(0x10001));
    if (float_scales(s)) return (vi)fma_f(to_float(partial), (vf)scale, (vf)sum);
    return in_halves ? dot_halves(sum, partial, scale) : sum + partial * scale;
}

/* The sum over a span of each group's minimum times its activations. */
ALWAYS_INLINE vf sum_of_mins(block_scheme s, const line *header, int span, int half,
                             const uint8_t *prepared) {
    int pairs = scheme_groups(s) / spans_of(s) / 2;
    const line *mins = header + expanded_mins_at(s) + span * pairs;
    const uint8_t *group_sums = prepared + prepared_sums_at(s) + 4 * span * pairs;
    vi sum = {0};
    UNROLL
    for (int i = 0; i < pairs; i++)
        sum = dot_halves(sum, mins[i][half], splat_at(group_sums + 4 * i));
    return to_float(sum);
}

ALWAYS_INLINE void start_span(block_scheme s, block_operands in, int span, line *sums) {
    UNROLL
    for (int t = 0; t < in.tokens; t++) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            sums[t][half] = (vi){0};
            if (!FLOAT_SCALES || !s.scale_bits || !s.has_min) continue;
            vf mins = sum_of_mins(s, in.header, span, half, in.prepared[t] + in.offset);
            sums[t][half] = (vi)(mins * (vf)in.header[1][half]);
        }
    }
}

ALWAYS_INLINE vf add_span(block_scheme s, vf total, vi sum, const line *header, int span, int half,
                          const uint8_t *prepared) {
    vf step = (vf)splat_at(prepared + s.block_weights + 4 * span), d = (vf)header[0][half];
    if (!s.scale_bits) {
        total = fma_f(to_float(sum), d * step, total);
        if (!s.has_min) return total;
        return fma_f((vf)header[1][half], (vf)splat_at(prepared + prepared_sums_at(s)), total);
    }
    vf value = float_scales(s) ? (vf)sum : to_float(sum) * d;
    if (s.has_min && !FLOAT_SCALES)
        value = fma_f(sum_of_mins(s, header, span, half, prepared), (vf)header[1][half], value);
    return fma_f(value, step, total);
}

ALWAYS_INLINE void add_bundle(block_scheme s, block_operands in, int bundle, line *sums) {
    line partial[MAX_TILE_TOKENS];
    UNROLL
    for (int first = 0; first < BUNDLE_QUADS; first += run_quads(s)) {
        int group = bundle * (BUNDLE_CODES / s.group_weights) + 4 * first / s.group_weights;
        sum_run(s, in, bundle, first, partial);
        UNROLL
        for (int t = 0; t < in.tokens; t++) {
            sums[t][0] = scale_run(s, sums[t][0], partial[t][0], in.header, group, 0);
            sums[t][1] = scale_run(s, sums[t][1], partial[t][1], in.header, group, 1);
            if (REGISTERS < 32 || in.tokens == MAX_TILE_TOKENS) continue;
            IN_REGISTER(sums[t][0]);
            IN_REGISTER(sums[t][1]);
        }
    }
}

ALWAYS_INLINE void add_to_totals(block_scheme s, block_operands in, int token, int span,
                                 const line sums, float *totals) {
    UNROLL
    for (int half = 0; half < 2; half++)
        store_f(totals + half * LANES,
                add_span(s, load_f(totals + half * LANES), sums[half], in.header, span, half,
                         in.prepared[token] + in.offset));
}

/* The panels take turns at each bundle: memory serves streams best when they advance together. Each
 * has its own copy of the code, or the hardware would prefetch along the gap between them. */
ALWAYS_INLINE void multiply_side_by_side(block_scheme s, panel_streams packed, size_t blocks,
                                         const uint8_t *prepared, float *totals) {
    line headers[STREAMS][MAX_HEADER_LINES], points[STREAMS][MAX_POINT_LINES], sums[STREAMS] = {0};
    const uint8_t *own;
    block_operands in = {1, true, NULL, NULL, load_codebook(s), &own, 0};
    size_t header_bytes = packed_codes_at(s) * PANEL_ROWS,
           bundle_bytes = code_lines(s) * LINE_BYTES;
    int bundles = s.block_weights / BUNDLE_CODES;
    for (size_t b = 0; b < blocks; b++, prepared += prepared_stride(s)) {
        packed.first += header_bytes;
#if LANES == 16
        UNROLL /* so that the header stays in registers, of which this tier has enough */
#endif
        for (int bundle = 0; bundle < bundles; bundle++, packed.first += bundle_bytes) {
            UNROLL
            for (size_t i = 0; i < STREAMS; i++) {
                if (i && i >= packed.count) continue;
                own = fresh(prepared);
                in.header = headers[i];
                in.codes = fresh(packed.first + i * packed.gap);
                const uint8_t *block = in.codes - header_bytes - bundle * bundle_bytes;
                if (bundle == 0) {
                    if (!packed.unaided) fetch_along_stream(block, header_bytes);
                    expand_header(s, block, headers[i]);
                    look_up_block(s, block, points[i]);
                }
                if (!packed.unaided) fetch_along_stream(in.codes, bundle_bytes);
                if (bundle % span_bundles(s) == 0)
                    start_span(s, in, bundle / span_bundles(s), &sums[i]);
                line nibbles[NIBBLE_LINES];
                in.codes = bundle_codes(s, block, bundle, points[i], nibbles);
                add_bundle(s, in, bundle, &sums[i]);
                if ((bundle + 1) % span_bundles(s)) continue;
                add_to_totals(s, in, 0, bundle / span_bundles(s), sums[i], totals + i * PANEL_ROWS);
            }
        }
    }
}

/* A lattice waits for its look-ups and not for memory, and several copies of them would not fit in
 * the processor's cache of decoded instructions. */
ALWAYS_INLINE void multiply_packed_bytes(block_scheme s, panel_streams packed, size_t blocks,
                                         const uint8_t *prepared, float *totals) {
    if (!s.cell_weights) {
        multiply_side_by_side(s, packed, blocks, prepared, totals);
        return;
    }
    for (size_t i = 0; i < packed.count; i++) {
        panel_streams one = {
            .first = packed.first + i * packed.gap, .count = 1, .unaided = packed.unaided};
        multiply_side_by_side(s, one, blocks, prepared, totals + i * PANEL_ROWS);
    }
}

/* Tokens share no loads of versions, so two go at a time, which leaves registers for their totals.
 */
ALWAYS_INLINE void multiply_versions(block_scheme s, int tokens, const uint8_t *weights,
                                     size_t blocks, const uint8_t *const *prepared, size_t offset,
                                     read_ahead ahead, float *totals) {
    ahead.step *= blocks;
    advance(&ahead);
    for (int t = 0; t < tokens; t += 2, totals += 2 * GROUP_ROWS) {
        const uint8_t *rows[] = {prepared[t] + offset, prepared[t + 1] + offset};
        block_operands in = {.tokens = 2, .header = (const line *)weights, .prepared = rows};
        vf kept[2][2];
        UNROLL
        for (int i = 0; i < 2; i++) {
            prefetch_near(prepared[tokens + t + i] + offset, 3 * CACHE_LINE /* a chunk */);
            kept[i][0] = load_f(totals + i * GROUP_ROWS);
            kept[i][1] = load_f(totals + i * GROUP_ROWS + LANES);
        }
        for (size_t b = 0; b < blocks; b++) {
            line sums[2];
            in.codes = (const uint8_t *)(in.header + expanded_codes_at(s));
            sum_run(s, in, 0, 0, sums);
            UNROLL
            for (int i = 0; i < 4; i++)
                kept[i / 2][i % 2] = add_span(s, kept[i / 2][i % 2], sums[i / 2][i % 2], in.header,
                                              0, i % 2, rows[i / 2]);
            in.header += expanded_lines(s);
            rows[0] += prepared_stride(s), rows[1] += prepared_stride(s);
        }
        UNROLL
        for (int i = 0; i < 4; i++)
            store_f(totals + i / 2 * GROUP_ROWS + i % 2 * LANES, kept[i / 2][i % 2]);
    }
}

/* A tile of tokens, by blocks of one panel that are packed or expanded. */
ALWAYS_INLINE void multiply_tile_bytes(block_scheme s, int tokens, bool is_packed,
                                       const uint8_t *weights, size_t blocks,
                                       const uint8_t *const *prepared, size_t offset,
                                       read_ahead ahead, float *totals) {
    if (!is_packed && quad_lines(s) > 1) {
        multiply_versions(s, tokens, weights, blocks, prepared, offset, ahead, totals);
        return;
    }
    const uint8_t *rows[MAX_TILE_TOKENS];
    memcpy(rows, prepared, (size_t)tokens * sizeof *rows);
    block_operands in = {tokens, is_packed, NULL, NULL, load_codebook(s), rows, offset};
    size_t bundle_share = ceil_div(prepared_stride(s), s.block_weights / BUNDLE_CODES);
    size_t packed_share = packed_block_size(s) * PANEL_ROWS * BUNDLE_CODES / s.block_weights;
    /* A few tiles wait for the weights, and many for each other's activations. */
    bool streams = is_packed || 4 * ahead.step >= packed_share;
    /* A store holds up the multiplies, so with registers to spare the totals stay in them. */
    bool keeps_totals = REGISTERS >= 4 * tokens + 8 && !s.scale_bits;
    vf kept[MAX_TILE_TOKENS][2] = {0};
    UNROLL
    for (int i = 0; i < 2 * tokens; i++)
        if (keeps_totals) kept[i / 2][i % 2] = load_f(totals + i / 2 * GROUP_ROWS + i % 2 * LANES);
    for (size_t b = 0; b < blocks; b++, in.offset += prepared_stride(s)) {
        line header[MAX_HEADER_LINES], points[MAX_POINT_LINES], nibbles[NIBBLE_LINES];
        const uint8_t *block = weights;
        if (is_packed) expand_header(s, block, header);
        if (is_packed) look_up_block(s, block, points);
        in.header = is_packed ? header : (const line *)block;
        weights +=
            is_packed ? packed_codes_at(s) * PANEL_ROWS : expanded_codes_at(s) * sizeof(line);
        for (int span = 0; span < spans_of(s); span++) {
            line sums[MAX_TILE_TOKENS];
            start_span(s, in, span, sums);
            for (int i = 0; i < span_bundles(s); i++) {
                int bundle = span * span_bundles(s) + i;
                if (streams) {
                    advance_stream(&ahead, packed_share);
                } else {
                    advance(&ahead);
                    for (size_t at = 0; at < bundle_share; at += CACHE_LINE)
                        fetch_next_tile(tokens, prepared, offset + at);
                }
                offset += bundle_share;
                in.codes = is_packed ? bundle_codes(s, block, bundle, points, nibbles) : weights;
                add_bundle(s, in, bundle, sums);
                weights += (is_packed ? code_lines(s) : BUNDLE_QUADS * quad_lines(s)) * LINE_BYTES;
            }
            if (!keeps_totals) totals = fresh(totals);
            UNROLL
            for (int t = 0; t < tokens; t++) {
                if (!keeps_totals) add_to_totals(s, in, t, span, sums[t], totals + t * GROUP_ROWS);
                UNROLL
                for (int half = 0; half < 2 && keeps_totals; half++) {
                    kept[t][half] = add_span(s, kept[t][half], sums[t][half], in.header, span, half,
                                             rows[t] + in.offset);
                    IN_REGISTER(kept[t][half]);
                }
            }
        }
    }
    UNROLL
    for (int i = 0; i < 2 * tokens; i++)
        if (keeps_totals) store_f(totals + i / 2 * GROUP_ROWS + i % 2 * LANES, kept[i / 2][i % 2]);
}
