/* How AVX2 multiplies many tokens by weights of eight bits. Its multiply adds two products of an
 * unsigned byte and a signed one in 16 bits, which can saturate unless the signed ones differ in
 * sign. So where two neighbouring activations do not, the second is negated, and meets the
 * complement of its weight. An expanded quad comes in all four versions, and each token says which
 * it needs. That takes three instructions, where moving the weights' signs takes four. */
#pragma once

#include "backend/cpu/kernels/vector_lanes.h"

enum { QUAD_VERSIONS = 4 };

/* What a prepared block has besides, for each bundle. */
typedef struct {
    int8_t bytes[BUNDLE_CODES];
    uint8_t version_at[BUNDLE_QUADS]; /* in bytes */
    int32_t start;                    /* cancels the weights' bias, and the complements' */
} flipped_bundle;

ALWAYS_INLINE void write_versions(vi levels, int half, line *versions) {
    UNROLL
    for (unsigned v = 0; v < QUAD_VERSIONS; v++)
        versions[v][half] =
            (vi)((vu)levels ^ (0x80808080 ^ (v & 1) * 0xff00 ^ (v >> 1) * 0xff000000));
}

#ifdef FLIPS_PAIRS
_Static_assert(sizeof(vi) == BUNDLE_CODES, "a vector holds a bundle's activations");

ALWAYS_INLINE void flip_pairs(const uint8_t *bytes, flipped_bundle *flipped) {
    vu16 pairs = (vu16)load_i(bytes);
    vi16 first = (vi16)(pairs << 8) >> 8, second = (vi16)pairs >> 8, flips = (first ^ second) >= 0;
    store_f(flipped->bytes, (vf)((pairs & 0xff) | (vu16)((second ^ flips) - flips) << 8));
    vu steps = (vu)flips & (sizeof(line) | 2 * sizeof(line) << 16);
    lanes_i8 version_at = __builtin_convertvector(steps | steps >> 16, lanes_i8);
    memcpy(flipped->version_at, &version_at, sizeof version_at);
    vu16 shares = ((vu16)second * 255 & (vu16)flips) - (vu16)(first + second) * 128;
    vi start = dot_halves((vi){0}, (vi)shares, splat_i(0x10001));
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2) start += swap_lanes(start, distance);
    flipped->start = start[0];
}

/* Gives each token's sums over a bundle. Its flipped_bundle is at prepared[t] + offset. */
ALWAYS_INLINE void sum_flipped(int tokens, const uint8_t *versions, const uint8_t *const *prepared,
                               size_t offset, line *sums) {
    UNROLL
    for (int q = 0; q < BUNDLE_QUADS; q++, versions += QUAD_VERSIONS * sizeof(line)) {
        UNROLL
        for (int t = 0; t < tokens; t++) {
            const flipped_bundle *x = (const flipped_bundle *)(prepared[t] + offset);
            const vi *weights = (const vi *)(versions + x->version_at[q]);
            UNROLL
            for (int half = 0; half < 2; half++) {
                vi products = dot_bytes((vi){0}, weights[half], splat_at(x->bytes + 4 * q));
                sums[t][half] =
                    dot_halves(q ? sums[t][half] : splat_i(x->start), products, splat_i(0x10001));
                IN_REGISTER(sums[t][half]);
            }
        }
    }
}
#endif
