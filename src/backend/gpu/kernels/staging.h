/* Turning x into the records that interface.h describes. A thread takes eight columns at a time. */
#pragma once

#include "common.h"

DEVICE uint32_t is_staged_in_bytes(uint32_t format) {
    return format <= STAGED_BYTES_BY_HALF;
}

/* A stage holds 1 << this many octets. */
DEVICE uint32_t stage_shift(uint32_t format) {
    return is_staged_in_bytes(format) ? 3 : format == STAGED_FLOATS ? 1 : 2;
}

DEVICE uint32_t record_bytes(uint32_t format) {
    return format == STAGED_F16_PAIRS ? PAIRS_RECORD_BYTES : RECORD_BYTES;
}

/* Returns the sum of the squares before that. */
DEVICE float apply_gains(float *values, const float *gains) {
    float squares = 0;
    UNROLL
    for (int i = 0; i < 8; i++) {
        squares = fused(values[i], values[i], squares);
        values[i] *= gains[i];
    }
    return squares;
}

/* The same if there is a gain; otherwise it returns zero. */
DEVICE float load_gained(const product_arguments *a, uint64_t row, uint32_t octet, float *values) {
    load_octet(row, 8 * octet, a->cols, values);
    if (!a->gain) return 0;
    float gains[8];
    load_octet(a->gain, 8 * octet, a->cols, gains);
    return apply_gains(values, gains);
}

typedef struct {
    uint64_t bytes, tail;
    uint32_t bytes_at, tail_at; /* in the record */
} rounded_octet;

/* Four neighbouring lanes share a step, and all get its tail. A NaN reaches the step. */
DEVICE rounded_octet round_octet(uint32_t format, uint32_t octet, const float *values) {
    uint32_t reach = 0, words[2] = {0, 0}, sum = 0;
    UNROLL
    for (int i = 0; i < 8; i++) reach = most(reach, magnitude_bits(values[i]));
    float step = as_float(most_over_lanes(reach, 3)) * (1.0f / 127);
    float inverse = step > 0x1p-126f ? reciprocal(step) : 0;
    UNROLL
    for (int i = 0; i < 8; i++) {
        uint32_t level = (uint32_t)nearest_integer(values[i] * inverse);
        sum += level;
        words[i / 4] |= (level & 0xff) << i % 4 * 8;
    }
    sum += shuffle_xor(sum, 1);
    uint32_t other = shuffle_xor(sum, 2);
    uint32_t first = octet & 2 ? other : sum, second = octet & 2 ? sum : other;
    uint32_t sums = format == STAGED_BYTES
                        ? as_bits((float)(int32_t)(first + second))
                        : two_halves((float)(int32_t)first, (float)(int32_t)second);
    rounded_octet made = {two_words(words[0], words[1]), two_words(as_bits(step), sums),
                          octet % 8 * 8, RECORD_NUMBERS + octet / 4 % 2 * 8};
    return made;
}
