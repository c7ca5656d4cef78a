/* Arithmetic built on a tier's primitives. A NaN that goes in comes out. */
#pragma once

#include "backend/cpu/kernels/vector_lanes.h"
#include "backend/cpu/tier.h"

/* Relative error under 3e-7; exactly zero below -87, so that no subnormal follows from it. */
ALWAYS_INLINE vf exp_f(vf x) {
    vi tiny = x < -87.0f;
    x = min_f(splat_f(88.0f), x);
    vf shifted = fma_f(x, splat_f(1.44269504f), splat_f(ROUNDER)), whole = shifted - ROUNDER;
    vf rest = fma_f(whole, splat_f(2.12194440e-4f), fma_f(whole, splat_f(-0.693359375f), x));
    vf power = fma_f(rest, splat_f(8.29031453e-3f), splat_f(4.18979295e-2f));
    power = fma_f(power, rest, splat_f(1.66676358e-1f));
    power = fma_f(power, rest, splat_f(4.99991494e-1f));
    power = fma_f(power, rest, splat_f(9.99999701e-1f));
    power = fma_f(power, rest, splat_f(1.0f));
    return (vf)(~tiny & (vi)(power * (vf)(((vu)shifted + 127) << 23)));
}

ALWAYS_INLINE vf square_root(vf x) {
    for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
    return x;
}

#define REAL vf
#define KIND unsigned
#define SCALAR_FUNCTION ALWAYS_INLINE
#define NOT_A_NUMBER NAN
#define splat(c) splat_f(c)
#define pick(test, a, b) select_f(test, a, b)
#define at_most(x, limit) min_f(limit, x)
#define fused(a, b, c) fma_f(a, b, c)
#define nearest_product(a, b) (fma_f(a, b, splat_f(ROUNDER)) - ROUNDER)
#define quotient(a, b) ((a) / (b))
#define exponential(x) exp_f(x)
#include "backend/scalar_functions.h"
