/* The functions of one number that kernels apply. This file is C, GLSL and CUDA: the CPU compiles
 * it for vectors, and the GPUs for floats. A NaN that goes in comes out.
 *
 * The file that includes it first defines these, as macros or functions:
 *
 *   REAL                     a float or a vector of them, with + - * and comparisons
 *   SCALAR_FUNCTION          what stands before a function that is always inlined
 *   KIND                     an unsigned integer
 *   NOT_A_NUMBER             a float
 *   splat(c)                 a float as a REAL
 *   pick(test, a, b)         a where the comparison holds, and otherwise b
 *   at_most(x, limit)        NaN if x is
 *   fused(a, b, c)           a * b + c, rounded once or twice, but never reordered
 *   nearest_product(a, b)    the whole number nearest to a * b, if that is below 2^22
 *   quotient(a, b), exponential(x), square_root(x)
 *                            each to a few units of the last place */
#ifndef KEEL_SCALAR_FUNCTIONS_H
#define KEEL_SCALAR_FUNCTIONS_H

#include "graph/activations.h"

/* Near zero the quotient would lose its digits, so the series takes over. */
SCALAR_FUNCTION REAL hyperbolic_tangent(REAL x) {
    REAL square = x * x;
    REAL series = fused(square, splat(-17.0f / 315.0f), splat(2.0f / 15.0f));
    series = fused(fused(series, square, splat(-1.0f / 3.0f)) * square, x, x);
    return pick(square < 0.04f, series, 1.0f - quotient(splat(2.0f), exponential(x + x) + 1.0f));
}

SCALAR_FUNCTION REAL soft_capped(REAL x, float cap) {
    return cap * hyperbolic_tangent(quotient(x, splat(cap)));
}

/* The period is pi, which is taken away in three parts so that the first two are exact. An angle so
 * large that F32 has lost its phase still gives a result from 0 to 1. */
SCALAR_FUNCTION REAL sine_squared(REAL angle) {
    REAL turns = nearest_product(angle, splat(0.318309886f));
    REAL rest = fused(turns, splat(-3.140625f), angle);
    rest = fused(turns, splat(-9.67502594e-4f), rest);
    rest = fused(turns, splat(-1.50995799e-7f), rest);
    REAL square = at_most(rest * rest, splat(2.6f));
    REAL series = fused(square, splat(-3.60943090e-06f), splat(1.39240098e-04f));
    series = fused(series, square, splat(-3.17222690e-03f));
    series = fused(series, square, splat(4.44431041e-02f));
    series = fused(series, square, splat(-3.33333086e-01f));
    return fused(series * square, square, square);
}

SCALAR_FUNCTION REAL snake_of(REAL x, REAL frequency, REAL gain) {
    return fused(gain, sine_squared(frequency * x), x);
}

SCALAR_FUNCTION REAL logistic(REAL x) {
    return quotient(splat(1.0f), 1.0f + exponential(-x));
}

SCALAR_FUNCTION REAL magnitude_of(REAL x) {
    return pick(x < 0.0f, -x, x);
}

/* ln(1 + e) is 2 atanh(e / (2 + e)), whose series is short for an e of at most 1. */
SCALAR_FUNCTION REAL softplus_of(REAL x) {
    REAL e = exponential(-magnitude_of(x));
    REAL s = quotient(e, 2.0f + e), square = s * s;
    REAL series = fused(square, splat(2.0f / 13.0f), splat(2.0f / 11.0f));
    series = fused(series, square, splat(2.0f / 9.0f));
    series = fused(series, square, splat(2.0f / 7.0f));
    series = fused(series, square, splat(2.0f / 5.0f));
    series = fused(series, square, splat(2.0f / 3.0f));
    return fused(fused(series, square, splat(2.0f)), s, pick(x < 0.0f, splat(0.0f), x));
}

/* From Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7. */
SCALAR_FUNCTION REAL normal_cdf(REAL x) {
    REAL t = quotient(splat(1.0f), fused(magnitude_of(x), splat(0.231641888f), splat(1.0f)));
    REAL series = fused(t, splat(0.5307027145f), splat(-0.7265760135f));
    series = fused(series, t, splat(0.7107068705f));
    series = fused(series, t, splat(-0.142248368f));
    series = fused(series, t, splat(0.127414796f));
    REAL tail = series * t * exponential(-0.5f * x * x);
    return pick(x < 0.0f, tail, 1.0f - tail);
}

SCALAR_FUNCTION REAL clamped_gate(REAL x) {
    REAL gate = at_most(x, splat(7.0f));
    return quotient(gate, 1.0f + exponential(-1.702f * gate));
}

SCALAR_FUNCTION REAL signed_root(REAL x) {
    REAL size = magnitude_of(x);
    REAL root = square_root(pick(size < 1e-6f, splat(1e-6f), size));
    return pick(x < 0.0f, -root, pick(x > 0.0f, root, x));
}

/* `kind` is an activation_kind. GLSL has no enumerations, so the rows are counted. */
SCALAR_FUNCTION REAL activated(KIND kind, REAL x) {
    KIND row = 0u;
#define RETURN_IF_CHOSEN(name, computed, defined_as) \
    if (kind == row++) return computed;
    EACH_ACTIVATION(RETURN_IF_CHOSEN)
#undef RETURN_IF_CHOSEN
    return splat(NOT_A_NUMBER);
}

#endif
