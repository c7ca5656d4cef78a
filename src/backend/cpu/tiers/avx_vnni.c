#define TIER_KERNELS avx_vnni_kernels
#include "backend/cpu/tiers/x86_256.h"

#define PARTIALS_16 0
enum { INT_TILE = 6, FLOAT_TILE = 6, STREAMS = 4, UNSIGNED_WEIGHTS = true };

ALWAYS_INLINE vi dot_halves(vi sum, vi a, vi b) {
    return (vi)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}

ALWAYS_INLINE vi dot_bytes(vi partial, vi weights, vi x) {
    return (vi)_mm256_dpbusd_avx_epi32((__m256i)partial, (__m256i)weights, (__m256i)x);
}

#include "backend/cpu/kernels/table.h"
