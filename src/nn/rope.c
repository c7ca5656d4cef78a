#include "nn/rope.h"

#include <math.h>

static double pair_with_turns(const rope_config *rope, double head_size, double turns) {
    double wavelength = rope->yarn.original_context / turns;
    return head_size / 2 * log(wavelength / (2 * M_PI)) / log((double)rope->base);
}

/* How much of the stretch a pair gets, from 0 to 1. */
static double stretched_share(const rope_config *rope, double head_size, double pair) {
    const yarn_config *yarn = &rope->yarn;
    if (!yarn->original_context) return 1;
    double first = fmax(floor(pair_with_turns(rope, head_size, yarn->beta_fast)), 0);
    double last = fmin(ceil(pair_with_turns(rope, head_size, yarn->beta_slow)), head_size - 1);
    double ramp = fmin(fmax((pair - first) / (last == first ? 0.001 : last - first), 0), 1);
    return ramp + (1 - ramp) * (1 - (double)yarn->extrapolation);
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
    if (rope->yarn.original_context) spectrum->factor *= rope->yarn.magnitude;
}
