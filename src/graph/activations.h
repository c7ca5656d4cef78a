/* The table of activations. Every back end compiles it, so a new activation is one row.
 *
 * A row has a name, then the function of x twice: as kernels compute it, from what
 * backend/scalar_functions.h offers; and as it is defined, in C with doubles, for the reference.
 * This file is C, GLSL and CUDA. */
#ifndef KEEL_ACTIVATIONS_H
#define KEEL_ACTIVATIONS_H

/* GELU's (1 + tanh(u)) / 2 is the logistic function of 2u. */
#define EACH_ACTIVATION(X)                                                                        \
    X(SILU, quotient(x, 1.0f + exponential(-x)), x / (1 + exp(-x)))                               \
    X(GELU_TANH,                                                                                  \
      quotient(x,                                                                                 \
               1.0f + exponential(x * fused(x * x, splat(-0.0713548163f), splat(-1.59576912f)))), \
      0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))))

#endif
