/* Forced into tier.c and the x86 tiers above AVX2, so that they run on AVX2 alone. SIMDe gives most
 * of the intrinsics, and the rest are here. */
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <simde/x86/avx512/abs.h>
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mov_mask.h>
#include <simde/x86/avx512/mulhrs.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/setzero.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sub.h>
#include <simde/x86/avx512/test.h>

#include "os/cpu_features.h"

#define cpu_features() \
    (cpu_features() | CPU_AVX_VNNI | CPU_AVX512_BW | CPU_AVX512_VNNI | CPU_AVX512_BF16)

/* No register holds 512 bits. */
#define IN_REGISTER(value) (void)0
#define WHOLE long long VECTOR
#define ACCUMULATE(instruction, intrinsic, sum, a, b) \
    sum = (vi)intrinsic((WHOLE)(sum), (WHOLE)(a), (WHOLE)(b))

typedef union {
    __m512 floats;
    __m512i whole;
    __m256 float_halves[2];
    __m256i halves[2];
    uint32_t lanes[16];
} vector_512;

static inline __m512 from_f16(__m256i x) {
    return (vector_512){.float_halves = {_mm256_cvtph_ps(_mm256_extracti128_si256(x, 0)),
                                         _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))}}
        .floats;
}

/* Truncates; it does not saturate. */
static inline __m128i to_bytes(__m512i x) {
    vector_512 in = {.whole = x};
    uint8_t out[16];
    for (int i = 0; i < 16; i++) out[i] = (uint8_t)in.lanes[i];
    return _mm_loadu_si128((const void *)out);
}

/* To nearest even. Subnormals become zero, and a NaN becomes quiet. */
static inline __m256i to_bf16(__m512 x) {
    vector_512 in = {.floats = x};
    uint16_t out[16];
    for (int i = 0; i < 16; i++) {
        uint32_t bits = in.lanes[i], magnitude = bits & INT32_MAX;
        out[i] = magnitude < 0x00800000   ? bits >> 16 & 0x8000
                 : magnitude > 0x7f800000 ? bits >> 16 | 0x40
                                          : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return _mm256_loadu_si256((const void *)out);
}

#define HALF(x, half) ((vector_512){.whole = (__m512i)(x)}.halves[half])

#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepi32_epi8
#undef _mm512_shuffle_epi32
#undef _mm512_madd_epi16 /* SIMDe 0.7's alias takes the masked form's arguments */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#define _mm512_cvtph_ps from_f16
#define _mm512_cvtepi32_epi8 to_bytes
#define _mm512_cvtneps_pbh to_bf16
#define _mm512_cvtps_ph(x, rounding)                                 \
    _mm256_setr_m128i(_mm256_cvtps_ph((__m256)HALF(x, 0), rounding), \
                      _mm256_cvtps_ph((__m256)HALF(x, 1), rounding))
#define _mm512_shuffle_epi32(x, order)                                 \
    ((vector_512){.halves = {_mm256_shuffle_epi32(HALF(x, 0), order),  \
                             _mm256_shuffle_epi32(HALF(x, 1), order)}} \
         .whole)
