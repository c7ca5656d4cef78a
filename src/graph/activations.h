/* The table of activations. Every back end compiles it, so a new activation is one row.
 *
 * A row has a name, then the function of x twice: as kernels compute it, from what
 * backend/scalar_functions.h offers; and as it is defined, in C with doubles, for the reference.
 * This file is C, GLSL and CUDA. */
#ifndef KEEL_ACTIVATIONS_H
#define KEEL_ACTIVATIONS_H

/* GELU's (1 + tanh(u)) / 2 is the logistic function of 2u. gpt-oss's experts compute
 * CLAMPED_GATE(gate) * CLAMPED_UP(up). */
#define EACH_ACTIVATION(X)                                                                        \
    X(SILU, quotient(x, 1.0f + exponential(-x)), x / (1 + exp(-x)))                               \
    X(GELU_TANH,                                                                                  \
      quotient(x,                                                                                 \
               1.0f + exponential(x * fused(x * x, splat(-0.0713548163f), splat(-1.59576912f)))), \
      0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))))                          \
    X(IDENTITY, x, x)                                                                             \
    X(SIGMOID, logistic(x), 1 / (1 + exp(-x)))                                                    \
    X(SOFTPLUS, softplus_of(x), (x > 0 ? x : 0) + log1p(exp(-fabs(x))))                           \
    X(RELU_SQUARED, pick(x < 0.0f, splat(0.0f), x * x), x < 0 ? 0 : x * x)                        \
    X(GELU, x *normal_cdf(x), 0.5 * x * erfc(-x / sqrt(2)))                                       \
    X(CLAMPED_GATE, clamped_gate(x),                                                              \
      x > 7 ? 7 / (1 + exp(-1.702 * 7)) : x / (1 + exp(-1.702 * x)))                              \
    X(CLAMPED_UP, pick(x < -7.0f, splat(-7.0f), at_most(x, splat(7.0f))) + 1.0f,                  \
      (x < -7  ? -7                                                                               \
       : x > 7 ? 7                                                                                \
               : x) +                                                                             \
          1)                                                                                      \
    X(ROOT_SIGMOID, logistic(signed_root(x)),                                                     \
      1 / (1 + exp(x == 0 ? 0 : -copysign(sqrt(fabs(x) < 1e-6 ? 1e-6 : fabs(x)), x))))

#endif
