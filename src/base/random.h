/* SplitMix64: a seed gives the same numbers on every machine. Not for secrets. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state; /* starts as the seed */
} rng;

static inline uint64_t mix_bits(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

static inline uint64_t rng_next(rng *generator) {
    return mix_bits(generator->state += 0x9e3779b97f4a7c15);
}

/* In [0, bound). */
static inline uint32_t rng_below(rng *generator, uint32_t bound) {
    return (uint32_t)(((rng_next(generator) >> 32) * bound) >> 32);
}

/* In [0, 1). */
static inline double rng_unit(rng *generator) {
    return (double)(rng_next(generator) >> 11) * 0x1p-53;
}
