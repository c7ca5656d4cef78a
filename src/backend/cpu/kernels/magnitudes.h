/* How AVX2 multiplies by weights of eight bits. Its multiply takes an unsigned byte and a signed
 * one, and widening its 16-bit sums takes another multiply. So an activation is rounded to a
 * magnitude, with a step that keeps each four that share a sum below 256 together, and two quads
 * are added before they are widened. A lone large activation then has twice the usual levels.
 *
 * A negative activation meets the complement of its weight. For many tokens an expanded quad comes
 * in a version for each choice of signs, and each token says which it needs. */
#pragma once

#include "backend/cpu/kernels/vector_lanes.h"

enum { QUAD_VERSIONS = 16 };

/* What a prepared block has besides, for each bundle. */
typedef struct {
    uint8_t signs[BUNDLE_QUADS]; /* a bit for each of a quad's activations, times SIGNS_UNIT */
    int32_t start;               /* a complement is one less than a negation */
} bundle_signs;

/* The processor can scale an index by 8, and a line is 64 bytes. */
enum { SIGNS_UNIT = 8 };

#define COMPLEMENT(v) \
    (((v)&1) * 0xffu | ((v)&2) * 0x7f80u | ((v)&4) * 0x3fc000u | ((v)&8) * 0x1fe00000u)
#define FOUR_COMPLEMENTS(v) \
    COMPLEMENT(v), COMPLEMENT((v) + 1), COMPLEMENT((v) + 2), COMPLEMENT((v) + 3)
static const uint64_t complements[QUAD_VERSIONS] = {FOUR_COMPLEMENTS(0), FOUR_COMPLEMENTS(4),
                                                    FOUR_COMPLEMENTS(8), FOUR_COMPLEMENTS(12)};
_Static_assert(sizeof *complements == SIGNS_UNIT, "signs are an offset into it");

ALWAYS_INLINE void write_versions(const line levels, int count, line *versions) {
    UNROLL
    for (int v = 0; v < count; v++) {
        versions[v][0] = levels[0] ^ (int32_t)complements[v];
        versions[v][1] = levels[1] ^ (int32_t)complements[v];
    }
}

#ifdef BY_MAGNITUDES
_Static_assert(sizeof(vi) == BUNDLE_CODES, "a vector holds a bundle's activations");

ALWAYS_INLINE vi add_halves(vi sum, vi halves) {
    return dot_halves(sum, halves, splat_i(0x10001));
}

/* Returns the size of one step. Of each eight columns, 0, 1, 4 and 5 share a sum, and so do the
 * rest. They get 252 steps, so that four equal ones lose nothing; rounding adds at most 2. */
ALWAYS_INLINE float round_to_magnitudes(const float *x, int count, uint8_t *magnitudes,
                                        bundle_signs *signs) {
    vi largest = {0};
    for (int i = 0; i < count; i += LANES) {
        vf sums = (vf)(load_i(x + i) & INT32_MAX);
        sums += (vf)swap_lanes((vi)sums, 1);
        largest = max_i(largest, (vi)(sums + (vf)swap_lanes((vi)sums, 4)));
    }
    float top = float_from_bits((uint32_t)largest_lane(largest));
    float inverse = top > 1e-35f ? 252 / top : 0;
    for (int i = 0; i < count; i += BUNDLE_CODES, signs++) {
        vi rounded[BUNDLE_CODES / LANES], negative[BUNDLE_CODES / LANES], sizes, mask;
        UNROLL
        for (int v = 0; v < BUNDLE_CODES / LANES; v++) {
            vi bits = load_i(x + i + v * LANES);
            rounded[v] = (vi)((vu)round_to_int((vf)(bits & INT32_MAX) * inverse) - 128);
            negative[v] = bits >> 31;
        }
        store_32_bytes((int8_t *)&sizes, rounded);
        store_32_bytes((int8_t *)&mask, negative);
        sizes = (vi)((vu8)sizes ^ 0x80);
        store_f(magnitudes + i, (vf)sizes);
        vi ones = mask & 0x01010101;
        vi bits = add_halves((vi){0}, dot_bytes((vi){0}, ones, splat_i(0x08040201 * SIGNS_UNIT)));
        int8_t narrow[BUNDLE_CODES];
        store_32_bytes(narrow, (vi[]){bits, bits, bits, bits});
        memcpy(signs->signs, narrow, sizeof signs->signs);
        vi start = add_halves((vi){0}, dot_bytes((vi){0}, sizes, ones));
        UNROLL
        for (int distance = LANES / 2; distance; distance /= 2)
            start += swap_lanes(start, distance);
        signs->start = start[0];
    }
    return top * (1.0f / 252);
}

/* Adds one token's products with quads `first` and the next. `weights` has a line for each, or with
 * `in_versions` a line for each version of each. */
ALWAYS_INLINE void add_two_quads(const line *weights, bool in_versions, const uint8_t *magnitudes,
                                 const bundle_signs *signs, int first, line sums) {
    line partial = {0};
    UNROLL
    for (int q = 0; q < 2; q++) {
        size_t which = signs->signs[first + q];
        const uint8_t *version = (const uint8_t *)(weights + q * QUAD_VERSIONS * in_versions) +
                                 which * (sizeof(line) / SIGNS_UNIT);
        vi x = splat_at(magnitudes + 4 * (first + q));
        UNROLL
        for (int half = 0; half < 2; half++) {
            vi signed_weights =
                in_versions ? ((const vi *)version)[half]
                            : weights[q][half] ^ splat_at((const uint8_t *)complements + which);
            partial[half] = dot_bytes(partial[half], x, signed_weights);
        }
    }
    UNROLL
    for (int half = 0; half < 2; half++) {
        sums[half] = add_halves(first ? sums[half] : splat_i(signs->start), partial[half]);
        IN_REGISTER(sums[half]);
    }
}
#endif
