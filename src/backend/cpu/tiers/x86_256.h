/* The primitives that the 256-bit x86 tiers share. portable.h defines each. */
#pragma once

#include <immintrin.h>

#define LANES 8
#define BF16_DOT 0
#define WORD_ATTENTION 0
#include "backend/cpu/kernels/vector_types.h"

#ifndef IN_REGISTER
#define IN_REGISTER(value) __asm__ volatile("" : : "x"(value))
#define ACCUMULATE(instruction, intrinsic, sum, a, b) \
    __asm__("%{vex%} " instruction " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

ALWAYS_INLINE vf fma_f(vf a, vf b, vf addend) {
    return _mm256_fmadd_ps(a, b, addend);
}

ALWAYS_INLINE vf min_f(vf a, vf b) {
    return _mm256_min_ps(a, b);
}

ALWAYS_INLINE vf max_f(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

ALWAYS_INLINE vi max_i(vi a, vi b) {
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

ALWAYS_INLINE vi swap_lanes(vi x, int distance) {
    if (distance == 4) return (vi)_mm256_permute2x128_si256((__m256i)x, (__m256i)x, 1);
    if (distance == 2) return (vi)_mm256_shuffle_epi32((__m256i)x, 0x4e);
    return (vi)_mm256_shuffle_epi32((__m256i)x, 0xb1);
}

ALWAYS_INLINE vi splat_four(const void *from) {
    return (vi)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

ALWAYS_INLINE vf load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

ALWAYS_INLINE void store_f16(uint16_t *to, vf x) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

ALWAYS_INLINE vi load_byte_pairs(const void *from) {
    return (vi)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

ALWAYS_INLINE void store_32_bytes(int8_t *to, const vi *values) {
    __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)values[0], (__m256i)values[1]),
                                       _mm256_packs_epi32((__m256i)values[2], (__m256i)values[3]));
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256((void *)to, _mm256_permutevar8x32_epi32(mixed, order));
}

ALWAYS_INLINE vi look_up_bytes(vi table, vi indices) {
    return (vi)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

/* Broadcasts and blends beat a gather on AMD's processors, and on Intel's with current microcode.
 */
ALWAYS_INLINE vi gather_pairs(const uint16_t *table, int step, const uint8_t *bytes) {
#define LANE(i) (__m256i) splat_at(table + (size_t)step * bytes[4 * (i)])
#define TWO_LANES(i) _mm256_blend_epi32(LANE(i), LANE((i) + 1), 0xaa)
    return (vi)_mm256_blend_epi32(_mm256_blend_epi32(TWO_LANES(0), TWO_LANES(2), 0xcc),
                                  _mm256_blend_epi32(TWO_LANES(4), TWO_LANES(6), 0xcc), 0xf0);
#undef TWO_LANES
#undef LANE
}
