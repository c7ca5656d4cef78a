/* Snake, for four columns at a time. */
#pragma once

#include "common.h"

/* All in F32, since most cards are slow in F64. The period is pi, which is taken away in two parts.
 * An angle so large that F32 has lost its phase still gives a result from 0 to 1. */
DEVICE float sine_squared(float angle) {
    float turns = __builtin_rintf(angle * 0.318309886f);
    float rest = fused(turns, 8.74227766e-8f, fused(turns, -3.14159274f, angle));
    float square = rest * rest > 2.6f ? 2.6f : rest * rest;
    float series = fused(square, fused(square, -3.60943090e-6f, 1.39240098e-4f), -3.17222690e-3f);
    series = fused(square, fused(square, series, 4.44431041e-2f), -3.33333086e-1f);
    return fused(series * square, square, square);
}

DEVICE void apply_snake(const float *frequencies, const float *gains, float *values) {
    UNROLL
    for (int i = 0; i < 4; i++)
        values[i] = fused(gains[i], sine_squared(frequencies[i] * values[i]), values[i]);
}
