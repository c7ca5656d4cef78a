/* Small things that several kernels use. */
#pragma once

#include "platform.h"

#include "interface.h"

#ifdef HAS_MMA
/* In persistent.cu, the first thread waits for its block. */
DEVICE void await_earlier_phases(void) {
    if (thread_index() != 0) return;
    uint32_t awaited = shared_u32(PHASE_AWAITED_AT);
    if (awaited) await_count(shared_u64(PHASE_COUNTER_AT), awaited);
    share_u32(PHASE_AWAITED_AT, 0);
}
#endif

#ifdef GPU_PHASE
#include "phase.h"
#endif

#define LOG2_E 1.44269504f
#define NOT_A_NUMBER __builtin_nanf("")

/* An unrolled loop whose count may be a CONSTANT. */
#define FOR_EACH_BELOW(i, bound, count)        \
    UNROLL                                     \
    for (uint32_t i = 0; (i) < (bound); (i)++) \
        if ((i) < (count))

DEVICE float as_float(uint32_t bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

DEVICE uint32_t as_bits(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

DEVICE uint32_t least(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

DEVICE uint32_t most(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

DEVICE uint32_t runs_in(uint32_t count, uint32_t run) {
    return (count + run - 1) / run;
}

/* These order as magnitudes do, with NaN above all. */
DEVICE uint32_t magnitude_bits(float value) {
    return as_bits(value) & 0x7fffffff;
}

/* Ordered as graph.h ranks scores: NaN above all, and both zeros equal. */
DEVICE uint32_t rank_key(float score) {
    uint32_t bits = as_bits(score + 0.0f);
    return magnitude_bits(score) > 0x7f800000 ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE uint64_t two_words(uint32_t low, uint32_t high) {
    return low | (uint64_t)high << 32;
}

DEVICE uint64_t two_floats(float low, float high) {
    return two_words(as_bits(low), as_bits(high));
}

DEVICE uint32_t word_of(uint64_t pair, int which) {
    return (uint32_t)(pair >> 32 * which);
}

DEVICE float float_of(uint64_t pair, int which) {
    return as_float(word_of(pair, which));
}

DEVICE piece piece_of(const uint32_t *words) {
    piece made = {words[0], words[1], words[2], words[3]};
    return made;
}

DEVICE piece piece_of_floats(const float *values) {
    piece made = {as_bits(values[0]), as_bits(values[1]), as_bits(values[2]), as_bits(values[3])};
    return made;
}

DEVICE void unpack_floats(piece from, float *values) {
    UNROLL
    for (int i = 0; i < 4; i++) values[i] = as_float(from[i]);
}

/* Half `which` of a word of two 16-bit floats. */
DEVICE float widen(uint32_t word, int which, uint32_t is_bf16) {
    if (is_bf16) return as_float(which ? word & 0xffff0000u : word << 16);
    return from_half(word >> 16 * which);
}

DEVICE void unpack_halves(piece from, uint32_t is_bf16, float *values) {
    UNROLL
    for (int i = 0; i < 8; i++) values[i] = widen(from[i / 2], i % 2, is_bf16);
}

DEVICE piece pack_halves(const uint32_t *halves) {
    uint32_t words[4];
    UNROLL
    for (int i = 0; i < 4; i++) words[i] = halves[2 * i] | halves[2 * i + 1] << 16;
    return piece_of(words);
}

#ifndef CONVERTS_PAIRS
DEVICE uint32_t two_halves(float low, float high) {
    return to_half(low) | to_half(high) << 16;
}
#endif

DEVICE piece round_to_halves(const float *values) {
    uint32_t words[4];
    UNROLL
    for (int i = 0; i < 4; i++) words[i] = two_halves(values[2 * i], values[2 * i + 1]);
    return piece_of(words);
}

#ifndef DOTS_HALVES
DEVICE float dot_halves(uint32_t a, uint32_t b, float sum) {
    return fused(widen(a, 1, 0), widen(b, 1, 0), fused(widen(a, 0, 0), widen(b, 0, 0), sum));
}
#endif

/* Bit i keeps the piece's F16 number i. */
DEVICE piece mask_of_halves(uint32_t bits) {
    uint32_t words[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] = (bits >> 2 * i & 1) * 0xffff + (bits >> (2 * i + 1) & 1) * 0xffff0000;
    return piece_of(words);
}

DEVICE int32_t signed_byte(uint32_t word, int which) {
    return (int8_t)(word >> 8 * which);
}

DEVICE int32_t dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
#if GPU_TIER >= TIER_DOT
    return dot_instruction(a, b, sum);
#else
    UNROLL
    for (int i = 0; i < 4; i++) sum += signed_byte(a, i) * signed_byte(b, i);
    return sum;
#endif
}

/* Memory */

DEVICE float load_float(uint64_t at, uint32_t index) {
    return as_float(load_u32(at + (uint64_t)index * 4));
}

DEVICE void store_float(uint64_t at, uint32_t index, float value) {
    store_u32(at + (uint64_t)index * 4, as_bits(value));
}

DEVICE float shared_float(uint32_t offset) {
    return as_float(shared_u32(offset));
}

DEVICE void share_float(uint32_t offset, float value) {
    share_u32(offset, as_bits(value));
}

/* A copy to shared memory that overlaps the work between these two calls; wait_for_copies follows
 * them. Where the GPU cannot copy by itself, the piece waits in `held`. */

DEVICE void start_copy(uint32_t offset, uint64_t at, piece *held) {
#ifdef COPIES_IN_BACKGROUND
    (void)held;
    copy_piece(offset, at);
#else
    (void)offset;
    *held = load_piece(at);
#endif
}

DEVICE void finish_copy(uint32_t offset, const piece *held) {
#ifdef COPIES_IN_BACKGROUND
    (void)offset, (void)held;
#else
    share_piece(offset, *held);
#endif
}

DEVICE uint64_t row_at(gpu_rows rows, uint32_t row) {
    return rows.at + (uint64_t)row * rows.stride;
}

DEVICE uint32_t load_id(gpu_rows rows, uint32_t row, uint32_t col) {
    return load_u32(row_at(rows, row) + (uint64_t)col * 4);
}

/* Columns `first` to `first + 3` of a row of `cols` floats, with zero for those past its end. 4
 * divides `first`. */
DEVICE void load_quad(uint64_t row, uint32_t first, uint32_t cols, float *values) {
    if (row % 16 == 0 && first + 4 <= cols) {
        unpack_floats(load_piece(row + (uint64_t)first * 4), values);
        return;
    }
    UNROLL
    for (uint32_t i = 0; i < 4; i++) values[i] = first + i < cols ? load_float(row, first + i) : 0;
}

DEVICE void store_quad(uint64_t row, uint32_t first, uint32_t cols, const float *values) {
    if (row % 16 == 0 && first + 4 <= cols) {
        store_piece(row + (uint64_t)first * 4, piece_of_floats(values));
        return;
    }
    UNROLL
    for (uint32_t i = 0; i < 4; i++)
        if (first + i < cols) store_float(row, first + i, values[i]);
}

/* The same for eight, with both loads in flight together. */
DEVICE void load_octet(uint64_t row, uint32_t first, uint32_t cols, float *values) {
    if (row % 16 == 0 && first + 8 <= cols) {
        unpack_floats(load_piece(row + (uint64_t)first * 4), values);
        unpack_floats(load_piece(row + (uint64_t)first * 4 + 16), values + 4);
        return;
    }
    UNROLL
    for (uint32_t i = 0; i < 8; i++) values[i] = first + i < cols ? load_float(row, first + i) : 0;
}

DEVICE void report_fault(gpu_frame frame) {
    store_u32(frame.fault, frame.op + 1);
}

/* Before a block with no work returns. It frees its processor for later kernels at once, but the
 * first block must wait, or those could start before the earlier ones end. */
DEVICE void leave_unneeded(void) {
    if (!block_x() && !block_y()) wait_for_earlier_kernels();
}

/* Warps. `bits` are those in which the lanes that take part differ. */

enum { ALL_LANES = WARP - 1 };

DEVICE uint32_t lane_index(void) {
    return thread_index() % WARP;
}

DEVICE uint32_t warp_index(void) {
    return same_in_warp(thread_index() / WARP);
}

DEVICE float sum_over_lanes(float value, uint32_t bits) {
    UNROLL
    for (uint32_t bit = 1; bit < WARP; bit *= 2)
        if (bits & bit) value += as_float(shuffle_xor(as_bits(value), bit));
    return value;
}

DEVICE float largest_over_lanes(float value, uint32_t bits) {
    UNROLL
    for (uint32_t bit = 1; bit < WARP; bit *= 2)
        if (bits & bit) value = larger(value, as_float(shuffle_xor(as_bits(value), bit)));
    return value;
}

DEVICE uint32_t most_over_lanes(uint32_t value, uint32_t bits) {
    UNROLL
    for (uint32_t bit = 1; bit < WARP; bit *= 2)
        if (bits & bit) value = most(value, shuffle_xor(value, bit));
    return value;
}

/* A sum over the block has two halves, with a barrier between. It takes a word of shared memory for
 * each warp. */

DEVICE void share_warp_sum(uint32_t offset, float value) {
    value = sum_over_lanes(value, ALL_LANES);
    if (lane_index() == 0) share_float(offset + 4 * warp_index(), value);
}

DEVICE float sum_of_warps(uint32_t offset) {
    uint32_t lane = lane_index();
    return sum_over_lanes(lane < thread_count() / WARP ? shared_float(offset + 4 * lane) : 0,
                          ALL_LANES);
}

/* Functions */

DEVICE float norm_factor(float squares, uint32_t count, float epsilon) {
    return 1 / square_root(squares / (float)count + epsilon);
}

DEVICE float exponential(float x) {
    return power_of_two(x * LOG2_E);
}

#define REAL float
#define KIND uint32_t
#define SCALAR_FUNCTION DEVICE
#define splat(c) (c)
#define pick(test, a, b) ((test) ? (a) : (b))
#define at_most(x, limit) pick((x) > (limit), limit, x)
#define nearest_product(a, b) __builtin_rintf((a) * (b))
#define quotient(a, b) (reciprocal(b) * (a))
#include "backend/scalar_functions.h"

DEVICE float gated(uint32_t glu, float gate, float up) {
    return activated((glu - GLU_FIRST) % FUSED_ACTIVATIONS, gate) * up;
}

/* Taking off whole quarter turns in F64 keeps large angles accurate. */
DEVICE void cosine_and_sine(float angle, float *cosine, float *sine) {
    double quarters = (double)angle * 0.6366197723675814;
    double turns = __builtin_rint(quarters * 0.25);
    double within = quarters - 4 * turns, whole = __builtin_rint(within);
    float x = (float)((within - whole) * 1.5707963267948966), square = x * x;
    float odd = fused(square, fused(square, 1.0f / 362880, -1.0f / 5040), 1.0f / 120);
    odd = fused(x * square, fused(square, odd, -1.0f / 6), x);
    float even = fused(square, fused(square, 1.0f / 40320, -1.0f / 720), 1.0f / 24);
    even = fused(square, fused(square, even, -0.5f), 1);
    uint32_t quarter = (uint32_t)nearest_integer((float)whole);
    float across = quarter & 1 ? -odd : even, up = quarter & 1 ? even : odd;
    *cosine = quarter & 2 ? -across : across;
    *sine = quarter & 2 ? -up : up;
}
