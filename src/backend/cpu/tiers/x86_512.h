/* The primitives that the 512-bit x86 tiers share. portable.h defines each. */
#pragma once

#include <immintrin.h>

#define LANES 16
#define WORD_ATTENTION 1
#include "backend/cpu/kernels/vector_types.h"

enum { FLOAT_TILE = 8, UNSIGNED_WEIGHTS = true, REGISTERS = 32 };

#ifndef IN_REGISTER
#define IN_REGISTER(value) __asm__ volatile("" : "+v"(value))
/* Around the intrinsics, GCC copies sums from register to register. */
#define ACCUMULATE(instruction, intrinsic, sum, a, b) \
    __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif

ALWAYS_INLINE vf fma_f(vf a, vf b, vf addend) {
    return _mm512_fmadd_ps(a, b, addend);
}

ALWAYS_INLINE vf min_f(vf a, vf b) {
    return _mm512_min_ps(a, b);
}

ALWAYS_INLINE vf max_f(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

ALWAYS_INLINE vi max_i(vi a, vi b) {
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

/* a * b / 2^15, rounded, in signed 16-bit halves. */
ALWAYS_INLINE vi scale_halves(vi a, vi b) {
    return (vi)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b);
}

ALWAYS_INLINE vi swap_lanes(vi x, int distance) {
    if (distance == 8) return (vi)_mm512_shuffle_i32x4((__m512i)x, (__m512i)x, 0x4e);
    if (distance == 4) return (vi)_mm512_shuffle_i32x4((__m512i)x, (__m512i)x, 0xb1);
    if (distance == 2) return (vi)_mm512_shuffle_epi32((__m512i)x, 0x4e);
    return (vi)_mm512_shuffle_epi32((__m512i)x, 0xb1);
}

ALWAYS_INLINE vi splat_four(const void *from) {
    return (vi)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

ALWAYS_INLINE vf load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

ALWAYS_INLINE void store_f16(uint16_t *to, vf x) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

ALWAYS_INLINE vi load_byte_pairs(const void *from) {
    return (vi)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
}

ALWAYS_INLINE void store_32_bytes(int8_t *to, const vi *values) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)values[0]));
    _mm_storeu_si128((void *)(to + LANES), _mm512_cvtepi32_epi8((__m512i)values[1]));
}

ALWAYS_INLINE vi look_up_bytes(vi table, vi indices) {
    return (vi)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

ALWAYS_INLINE __mmask32 words_with_bit(vi words, int bit) {
    return _mm512_test_epi16_mask((__m512i)words, _mm512_set1_epi16((short)(1 << bit)));
}

/* Each word picks from a table of 2^bits. A permute picks among 64 words, two under opposite masks
 * among 128, and blends go on. With more bits than these, single loads are faster. */
#define PERMUTED_BITS 10
ALWAYS_INLINE vi permute_words(const uint16_t *table, int bits, vi indices) {
    __m512i found[1 << (PERMUTED_BITS - 7)];
    __mmask32 odd = words_with_bit(indices, 6), even = (__mmask32)~odd;
    const __m512i *parts = (const __m512i *)table;
    UNROLL
    for (int i = 0; i < 1 << (bits - 7); i++, parts += 4) {
        found[i] = _mm512_mask2_permutex2var_epi16(parts[0], (__m512i)indices, even, parts[1]);
        found[i] = _mm512_mask2_permutex2var_epi16(parts[2], found[i], odd, parts[3]);
    }
    UNROLL
    for (int bit = 7; bit < bits; bit++) {
        __mmask32 upper = words_with_bit(indices, bit);
        UNROLL
        for (int i = 0; i < 1 << (bits - 1 - bit); i++)
            found[i] = _mm512_mask_blend_epi16(upper, found[2 * i], found[2 * i + 1]);
    }
    return (vi)found[0];
}
