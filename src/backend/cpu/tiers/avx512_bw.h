#pragma once

#define TIER_KERNELS avx512_bw_kernels
#define TIER_PRODUCTS avx512_bw_products
#define BF16_DOT 0
#include "backend/cpu/tiers/x86_512.h"

#define PARTIALS_16 1
enum { INT_TILE = 4, STREAMS = 1, FLOAT_SCALES = false };

ALWAYS_INLINE vi byte_in_both_halves(vi quad, int index) {
    vu lanes = {0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12};
    return look_up_bytes(quad, (vi)((lanes + index) * 0x10001 | 0x80008000));
}

ALWAYS_INLINE vi dot_halves(vi sum, vi a, vi b) {
    return sum + (vi)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

/* The multiply saturates, but not for weights up to 128. */
ALWAYS_INLINE vi dot_bytes(vi partial, vi weights, vi x) {
    return (vi)((vu16)partial + (vu16)_mm512_maddubs_epi16((__m512i)weights, (__m512i)x));
}

ALWAYS_INLINE vi dot_signed_bytes(vi sum, vi weights, vi x) {
    vi magnitudes = (vi)_mm512_abs_epi8((__m512i)weights);
    vi signed_x = (vi)_mm512_mask_sub_epi8((__m512i)x, _mm512_movepi8_mask((__m512i)weights),
                                           _mm512_setzero_si512(), (__m512i)x);
    return dot_halves(sum, dot_bytes((vi){0}, magnitudes, signed_x), splat_i(0x10001));
}
