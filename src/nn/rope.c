#include "nn/rope.h"

#include <math.h>

double yarn_magnitude(double stretch, double weight) {
    return stretch <= 1 ? 1 : 1 + 0.1 * weight * log(stretch);
}

static double pair_with_turns(const rope_config *rope, double head_size, double turns) {
    double wavelength = rope->original_context / turns;
    return head_size / 2 * log(wavelength / (2 * M_PI)) / log((double)rope->base);
}

/* How much of the stretch a pair gets, from 0 to 1. */
static double stretched_share(const rope_config *rope, double head_size, double pair) {
    const yarn_config *yarn = &rope->yarn;
    if (!yarn->is_used) return 1;
    double first = pair_with_turns(rope, head_size, yarn->beta_fast);
    double last = pair_with_turns(rope, head_size, yarn->beta_slow);
    first = fmax(yarn->is_unrounded ? first : floor(first), 0);
    last = fmin(yarn->is_unrounded ? last : ceil(last), head_size - 1);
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
    if (rope->yarn.is_used) spectrum->factor *= rope->yarn.magnitude;
}
