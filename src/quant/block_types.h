/* The one list of block types. A row gives a type its TYPE_NAME, its entry in the table of types
 * and its CPU kernels; GPUs take its scheme as constants. */
#pragma once

#include <stdint.h>

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

/* E2M1 floats, doubled to make them whole. */
static const int8_t fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* Name, GGUF's number, bytes in a block, decoder, quantizer; then the scheme: block, group, code
 * bits and offset, scale bits and offset, min, BF16, codebook. */
/* clang-format off */
#define EACH_BLOCK_TYPE(X) \
    X(Q4_0,    2,  18, decode_q4_0,   quantize_q4_0,  32, 32,  4,   8,  0,   0, false, false, NULL)       \
    X(Q4_1,    3,  20, decode_q4_1,   quantize_q4_1,  32, 32,  4,   0,  0,   0, true,  false, NULL)       \
    X(Q5_0,    6,  22, decode_q5_0,   quantize_q5_0,  32, 32,  5,  16,  0,   0, false, false, NULL)       \
    X(Q5_1,    7,  24, decode_q5_1,   quantize_q5_1,  32, 32,  5,   0,  0,   0, true,  false, NULL)       \
    X(Q8_0,    8,  34, decode_q8_0,   quantize_q8_0,  32, 32,  8, 128,  0,   0, false, false, NULL)       \
    X(Q2_K,   10,  84, decode_q2_k,   NULL,          256, 16,  2,   0,  4,   0, true,  false, NULL)       \
    X(Q3_K,   11, 110, decode_q3_k,   NULL,          256, 16,  3,   4,  6,  32, false, false, NULL)       \
    X(Q4_K,   12, 144, decode_q4_k,   quantize_q4_k, 256, 32,  4,   0,  6,   0, true,  false, NULL)       \
    X(Q5_K,   13, 176, decode_q5_k,   quantize_q5_k, 256, 32,  5,   0,  6,   0, true,  false, NULL)       \
    X(Q6_K,   14, 210, decode_q6_k,   quantize_q6_k, 256, 16,  6,  32,  8, 128, false, false, NULL)       \
    X(IQ4_NL, 20,  18, decode_q4_0,   NULL,           32, 32,  4,   0,  0,   0, false, false, iq4_levels) \
    X(IQ4_XS, 23, 136, decode_iq4_xs, NULL,          256, 32,  4,   0,  6,  32, false, false, iq4_levels) \
    X(MXFP4,  39,  17, decode_mxfp4,  NULL,           32, 32,  4,   0,  0,   0, false, true,  fp4_levels)
/* clang-format on */
