#pragma once

#define TIER_KERNELS avx512_bf16_kernels
#define TIER_PRODUCTS avx512_bf16_products
#define BF16_DOT 1
#include "backend/cpu/tiers/x86_512_vnni.h"

/* Each lane of `weights` and `x` is a pair of BF16 values. */
ALWAYS_INLINE vf dot_bf16(vf sum, vf weights, vf x) {
    return _mm512_dpbf16_ps(sum, (__m512bh)weights, (__m512bh)x);
}

ALWAYS_INLINE void store_bf16(void *to, vf x) {
    _mm256_storeu_si256(to, (__m256i)_mm512_cvtneps_pbh(x));
}
