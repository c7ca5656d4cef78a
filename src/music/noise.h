/* Seeded noise from Philox4x32-10, laid out as acestep.cpp and minimaxmusic.cpp have it. */
#pragma once

#include "base/common.h"

typedef struct {
    uint32_t words[4];
} philox_block;

philox_block philox(philox_block counter, uint64_t key);

/* Elements `first` onwards of the seed's stream of standard normal values. Element k is the sine
 * output of Box-Muller on the first two words of subsequence k. */
void noise_fill(uint64_t seed, uint64_t first, size_t count, float *noise);
