#include "model/rope.h"

#include <math.h>

/* YaRN leaves alone the pairs that turn often within the original context, stretches those that
 * turn seldom, and blends those between. */
enum { OFTEN_TURNS = 32, SELDOM_TURNS = 1 };

static double pair_with_turns(const rope_config *rope, double head_size, double turns) {
    double wavelength = rope->original_context / turns;
    return head_size / 2 * log(wavelength / (2 * M_PI)) / log((double)rope->base);
}

/* How much of the stretch a pair gets, from 0 to 1. */
static double stretched_share(const rope_config *rope, double head_size, double pair) {
    if (!rope->yarn) return 1;
    double first = fmax(floor(pair_with_turns(rope, head_size, OFTEN_TURNS)), 0);
    double last = fmin(ceil(pair_with_turns(rope, head_size, SELDOM_TURNS)), head_size - 1);
    return fmin(fmax((pair - first) / fmax(last - first, 0.001), 0), 1);
}

void rope_compute(const rope_config *rope, size_t head_size, const float *divisors,
                  rope_spectrum *spectrum) {
    for (size_t pair = 0; pair < head_size / 2; pair++) {
        double plain = pow(rope->base, -2.0 * (double)pair / (double)head_size);
        if (divisors) plain /= divisors[pair];
        double share = stretched_share(rope, (double)head_size, (double)pair);
        spectrum->frequencies[pair] = (float)(plain * (1 - share + share / rope->stretch));
    }
    spectrum->factor = rope->magnitude;
    if (rope->yarn && rope->stretch > 1) spectrum->factor *= 1 + 0.1f * logf(rope->stretch);
}
