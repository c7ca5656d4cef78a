/* Partial vectors, reductions across lanes, and rounding to bytes. */
#pragma once

#include "backend/cpu/kernels/vector_types.h"

/* Adding 1.5 * 2^23 rounds to the nearest integer, and leaves it in the low bits. */
#define ROUNDER 12582912.0f

ALWAYS_INLINE vi round_to_int(vf x) {
    return (vi)((vu)(x + ROUNDER) - bits_of_float(ROUNDER));
}

/* Any of the last vector of an array: `count` lanes, and zeros after them. */
ALWAYS_INLINE vf load_some(const float *from, size_t count) {
    if (count >= LANES) return load_f(from);
    float padded[LANES] = {0};
    memcpy(padded, from, count * sizeof *from);
    return load_f(padded);
}

ALWAYS_INLINE void store_some(float *to, vf value, size_t count) {
    float lanes[LANES];
    store_f(count >= LANES ? to : lanes, value);
    if (count < LANES) memcpy(to, lanes, count * sizeof *to);
}

ALWAYS_INLINE vi lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_i(numbers);
}

ALWAYS_INLINE float sum_of_lanes(vf x) {
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2) x += (vf)swap_lanes((vi)x, distance);
    return x[0];
}

ALWAYS_INLINE int32_t largest_lane(vi x) {
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2) x = max_i(x, swap_lanes(x, distance));
    return x[0];
}

/* Comparing magnitudes as integers makes a NaN the largest. `count` is a multiple of 32. */
ALWAYS_INLINE int32_t largest_magnitude_bits(const float *x, int count) {
    vi largest = {0};
    for (int i = 0; i < count; i += LANES) largest = max_i(largest, load_i(x + i) & INT32_MAX);
    return largest_lane(largest);
}

/* Rounds values of magnitude up to `top` to -127..127, and returns the size of one step. */
ALWAYS_INLINE float round_below(float top, const float *x, int count, int8_t *codes) {
    float inverse = top > 1e-35f ? 127 / top : 0;
    for (int i = 0; i < count; i += 32) {
        vi rounded[32 / LANES];
        UNROLL
        for (int v = 0; v < 32 / LANES; v++)
            rounded[v] = round_to_int(load_f(x + i + v * LANES) * inverse);
        store_32_bytes(codes + i, rounded);
    }
    return top * (1.0f / 127);
}

ALWAYS_INLINE float round_to_bytes(const float *x, int count, int8_t *codes) {
    return round_below(float_from_bits((uint32_t)largest_magnitude_bits(x, count)), x, count,
                       codes);
}
