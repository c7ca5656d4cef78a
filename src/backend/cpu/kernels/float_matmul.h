/* Products of F32, F16 and BF16 weights, summed in F32. Each block is summed from zero, which keeps
 * rounding small and lets one block start before the last has ended.
 *
 * With BF16_DOT, a tier gives dot_bf16 and store_bf16, and BF16 weights meet activations that are
 * rounded to BF16. */
#pragma once

#include "backend/cpu/kernels/int_matmul.h"

ALWAYS_INLINE bool in_bf16_pairs(tensor_type type) {
    return BF16_DOT && type == TYPE_BF16;
}

/* Lines in an expanded block, and 32-bit words in a prepared one. */
ALWAYS_INLINE int float_steps(tensor_type type) {
    return in_bf16_pairs(type) ? FLOAT_BLOCK_COLS / 2 : FLOAT_BLOCK_COLS;
}

ALWAYS_INLINE size_t packed_float_block(tensor_type type) {
    return FLOAT_BLOCK_COLS * LINE_BYTES / (type == TYPE_F32 ? 1 : 2);
}

ALWAYS_INLINE void prepare_floats(tensor_type type, const float *x, size_t cols,
                                  uint8_t *prepared) {
    for (size_t at = 0; at < round_up(cols, FLOAT_BLOCK_COLS); at += LANES) {
        vf values = at < cols ? load_some(x + at, cols - at) : (vf){0};
#if BF16_DOT
        if (in_bf16_pairs(type)) store_bf16(prepared + 2 * at, values);
#endif
        if (!in_bf16_pairs(type)) store_f(prepared + 4 * at, values);
    }
}

ALWAYS_INLINE vf unpack_floats(tensor_type type, const uint8_t *block, int step, int half) {
    if (type == TYPE_F16) return load_f16(block + (2 * step + half) * 2 * LANES);
    if (type == TYPE_F32 || in_bf16_pairs(type))
        return load_f(block + (2 * step + half) * sizeof(vf));
    vu pair = (vu)load_i(block + (step / 2 * 2 + half) * sizeof(vf));
    return (vf)(step % 2 ? pair & 0xffff0000 : pair << 16);
}

ALWAYS_INLINE vf add_float_product(tensor_type type, vf sum, vf weights, vf x) {
#if BF16_DOT
    if (in_bf16_pairs(type)) return dot_bf16(sum, weights, x);
#endif
    (void)type;
    return fma_f(weights, x, sum);
}

ALWAYS_INLINE void expand_floats(tensor_type type, const uint8_t *packed, size_t blocks,
                                 line *expanded) {
    for (size_t b = 0; b < blocks; b++, packed += packed_float_block(type)) {
        for (int step = 0; step < float_steps(type); step += 2, expanded += 2) {
            size_t step_bytes = packed_float_block(type) / float_steps(type);
            UNROLL
            for (int i = 0; i < 4; i++)
                expanded[i / 2][i % 2] =
                    (vi)unpack_floats(type, packed + step * step_bytes, i / 2, i % 2);
        }
    }
}

enum { STEPS_AT_ONCE = 4 };

/* `stored` is TYPE_F32 for expanded weights. */
ALWAYS_INLINE void add_steps(tensor_type type, tensor_type stored, int tokens,
                             const uint8_t *weights, const uint8_t *const *prepared, size_t offset,
                             vf (*partial)[2]) {
    UNROLL
    for (int step = 0; step < STEPS_AT_ONCE; step++) {
        vf left = unpack_floats(stored, weights, step, 0);
        vf right = unpack_floats(stored, weights, step, 1);
        IN_REGISTER(left);
        IN_REGISTER(right);
        UNROLL
        for (int t = 0; t < tokens; t++) {
            vf x = splat_f(((const float *)(prepared[t] + offset))[step]);
            partial[t][0] = add_float_product(type, partial[t][0], left, x);
            partial[t][1] = add_float_product(type, partial[t][1], right, x);
            IN_REGISTER(partial[t][0]);
            IN_REGISTER(partial[t][1]);
        }
    }
}

ALWAYS_INLINE void add_partial(float *totals, const vf partial[2]) {
    store_f(totals, load_f(totals) + partial[0]);
    store_f(totals + LANES, load_f(totals + LANES) + partial[1]);
}

ALWAYS_INLINE void multiply_packed_floats(tensor_type type, panel_streams packed, size_t blocks,
                                          const uint8_t *prepared, float *totals) {
    size_t bytes = packed_float_block(type) / float_steps(type) * STEPS_AT_ONCE, offset = 0;
    for (size_t b = 0; b < blocks; b++) {
        vf partial[STREAMS][2] = {0};
        for (int done = 0; done < float_steps(type); done += STEPS_AT_ONCE) {
            UNROLL
            for (size_t i = 0; i < STREAMS; i++) {
                if (i >= packed.count) continue;
                const uint8_t *weights = packed.first + i * packed.gap;
                if (!packed.unaided) fetch_along_stream(weights, bytes);
                add_steps(type, type, 1, weights, &prepared, offset, &partial[i]);
            }
            packed.first += bytes;
            offset += STEPS_AT_ONCE * sizeof(float);
        }
        UNROLL
        for (size_t i = 0; i < STREAMS; i++)
            if (i < packed.count) add_partial(totals + i * PANEL_ROWS, partial[i]);
    }
}

ALWAYS_INLINE void multiply_tile_floats(tensor_type type, int tokens, bool is_packed,
                                        const uint8_t *weights, size_t blocks,
                                        const uint8_t *const *prepared, size_t offset,
                                        read_ahead ahead, float *totals) {
    const uint8_t *rows[MAX_TILE_TOKENS];
    memcpy(rows, prepared, (size_t)tokens * sizeof *rows);
    size_t step_bytes = is_packed ? packed_float_block(type) / float_steps(type) : LINE_BYTES;
    for (size_t b = 0; b < blocks; b++) {
        vf partial[MAX_TILE_TOKENS][2] = {0};
        if (is_packed)
            advance_stream(&ahead, packed_float_block(type));
        else
            advance(&ahead);
        for (int at = 0; !is_packed && at < float_steps(type) * 4; at += CACHE_LINE)
            fetch_next_tile(tokens, prepared, offset + at);
        for (int done = 0; done < float_steps(type); done += STEPS_AT_ONCE) {
            add_steps(type, is_packed ? type : TYPE_F32, tokens, weights, rows, offset, partial);
            weights += STEPS_AT_ONCE * step_bytes;
            offset += STEPS_AT_ONCE * sizeof(float);
        }
        totals = fresh(totals);
        UNROLL
        for (int t = 0; t < tokens; t++) add_partial(totals + t * GROUP_ROWS, partial[t]);
    }
}
