#include "music/noise.h"

#include <math.h>

enum { ROUNDS = 10 };

philox_block philox(philox_block counter, uint64_t key) {
    uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    for (int round = 0; round < ROUNDS; round++, low += 0x9e3779b9, high += 0xbb67ae85) {
        const uint32_t *w = counter.words;
        uint64_t even = (uint64_t)w[0] * 0xd2511f53, odd = (uint64_t)w[2] * 0xcd9e8d57;
        counter = (philox_block){{(uint32_t)(odd >> 32) ^ w[1] ^ low, (uint32_t)odd,
                                  (uint32_t)(even >> 32) ^ w[3] ^ high, (uint32_t)even}};
    }
    return counter;
}

/* The middle of the word's 2^-32 of `whole`, in F32 as cuRAND computes it. */
static float share_of(float whole, uint32_t word) {
    float unit = whole * 0x1p-32f;
    return (float)word * unit + unit / 2;
}

void noise_fill(uint64_t seed, uint64_t first, size_t count, float *noise) {
    for (size_t i = 0; i < count; i++) {
        uint64_t k = first + i;
        philox_block bits = philox((philox_block){{0, 0, (uint32_t)k, (uint32_t)(k >> 32)}}, seed);
        float radius = sqrtf(-2 * logf(share_of(1, bits.words[0])));
        noise[i] = radius * sinf(share_of((float)(2 * M_PI), bits.words[1]));
    }
}
