/* The primitives that the 512-bit x86 tiers with VNNI share. */
#pragma once

#include "backend/cpu/tiers/x86_512.h"

#define PARTIALS_16 0
#define TAKES_EIGHT
enum { INT_TILE = 5, STREAMS = 1, FLOAT_SCALES = true };

ALWAYS_INLINE vi dot_halves(vi sum, vi a, vi b) {
    ACCUMULATE("vpdpwssd", _mm512_dpwssd_epi32, sum, a, b);
    return sum;
}

ALWAYS_INLINE vi dot_bytes(vi partial, vi weights, vi x) {
    ACCUMULATE("vpdpbusd", _mm512_dpbusd_epi32, partial, weights, x);
    return partial;
}
