#pragma once

#define TIER_KERNELS avx_vnni_kernels
#define TIER_PRODUCTS avx_vnni_products
#include "backend/cpu/tiers/x86_256.h"

#define PARTIALS_16 0
enum { INT_TILE = 6, FLOAT_TILE = 6, STREAMS = 4, UNSIGNED_WEIGHTS = true };
enum { REGISTERS = 16, FLOAT_SCALES = true };

ALWAYS_INLINE vi dot_halves(vi sum, vi a, vi b) {
    ACCUMULATE("vpdpwssd", _mm256_dpwssd_avx_epi32, sum, a, b);
    return sum;
}

ALWAYS_INLINE vi dot_bytes(vi partial, vi weights, vi x) {
    ACCUMULATE("vpdpbusd", _mm256_dpbusd_avx_epi32, partial, weights, x);
    return partial;
}
