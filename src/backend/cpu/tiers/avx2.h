#pragma once

#define TIER_KERNELS avx2_kernels
#define TIER_PRODUCTS avx2_products
#include "backend/cpu/tiers/x86_256.h"

#define PARTIALS_16 1
#define BY_MAGNITUDES
enum { INT_TILE = 4, FLOAT_TILE = 6, STREAMS = 4, UNSIGNED_WEIGHTS = true };
enum { REGISTERS = 16, FLOAT_SCALES = false };

ALWAYS_INLINE vi byte_in_both_halves(vi quad, int index) {
    vu picks = ((vu){0, 4, 8, 12, 0, 4, 8, 12} + index) * 0x10001 | 0x80008000;
    return look_up_bytes(quad, (vi)picks);
}

ALWAYS_INLINE vi dot_halves(vi sum, vi a, vi b) {
    return sum + (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* The multiply saturates, but not for weights up to 128. */
ALWAYS_INLINE vi dot_bytes(vi partial, vi weights, vi x) {
    return (vi)((vu16)partial + (vu16)_mm256_maddubs_epi16((__m256i)weights, (__m256i)x));
}
