/* The one list of block types. A row gives a type its TYPE_NAME, its entry in the table of types
 * and its CPU kernels; GPUs take its scheme as constants. */
#pragma once

#include <stdint.h>

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

/* E2M1 floats, doubled to make them whole. */
static const int8_t fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* A lattice's code is a coordinate, with the sign in bit 3. Where coordinates have two bits, the
 * levels repeat, so that a kernel need not clear bit 2. IQ1's levels are 8 * (-1, 0 or 1), and its
 * sign says whether 1 is added or taken away. */
static const int8_t iq1_levels[16] = {-7, 1, 9, 1, -7, 1, 9, 1, -9, -1, 7, 1, -9, -1, 7, 1};
static const int8_t iq2_levels[16] = {8, 25, 43, 8, 8, 25, 43, 8, -8, -25, -43, 8, -8, -25, -43, 8};
static const int8_t iq3_xxs_levels[16] = {2,  6,  10,  14,  18,  22,  26,  31,
                                          -2, -6, -10, -14, -18, -22, -26, -31};
static const int8_t iq3_s_levels[16] = {1,  3,  5,  7,  9,  11,  13,  15,
                                        -1, -3, -5, -7, -9, -11, -13, -15};

/* Kernels read two points at once, so the smallest lattices have a spare one. */
extern const uint16_t iq1_lattice[2048], iq2_xxs_lattice[256 + 1], iq2_xs_lattice[512],
    iq2_s_lattice[1024], iq3_xxs_lattice[256 + 1], iq3_s_lattice[512];

/* The kinds of code and of scale, as the fields of a block_scheme. */
#define CODE_LINEAR(bits, offset) bits, offset, NULL, 0, NULL, 0, 0, false
#define CODE_BOOK(name, largest) 4, 0, name##_levels, largest, NULL, 0, 0, false
#define CODE_LATTICE(name, largest, points, weights, bits, sign_per_cell) \
    4, 0, name##_levels, largest, points##_lattice, weights, bits, sign_per_cell
#define SCALED_BY_D(has_min) SCALE_INTEGER, 0, 0, has_min, 0
#define SCALED_BY_INTEGERS(bits, offset, has_min) SCALE_INTEGER, bits, offset, has_min, 0
#define SCALED_BY_ODD(shift) SCALE_ODD, 4, 0, false, shift
#define SCALED_BY_E8M0 SCALE_E8M0, 0, 0, false, 0
#define SCALED_BY_E4M3 SCALE_E4M3, 8, 0, false, 10

/* Name, GGUF's number, bytes in a block, decoder, quantizer; then the scheme: weights in a block
 * and in a group, code, scale. */
/* clang-format off */
#define EACH_BLOCK_TYPE(X) \
    X(Q4_0,     2,  18, decode_q4_0,    quantize_q4_0,  32, 32, CODE_LINEAR(4, 8),   SCALED_BY_D(false))                \
    X(Q4_1,     3,  20, decode_q4_1,    quantize_q4_1,  32, 32, CODE_LINEAR(4, 0),   SCALED_BY_D(true))                 \
    X(Q5_0,     6,  22, decode_q5_0,    quantize_q5_0,  32, 32, CODE_LINEAR(5, 16),  SCALED_BY_D(false))                \
    X(Q5_1,     7,  24, decode_q5_1,    quantize_q5_1,  32, 32, CODE_LINEAR(5, 0),   SCALED_BY_D(true))                 \
    X(Q8_0,     8,  34, decode_q8_0,    quantize_q8_0,  32, 32, CODE_LINEAR(8, 128), SCALED_BY_D(false))                \
    X(Q2_K,    10,  84, decode_q2_k,    NULL,          256, 16, CODE_LINEAR(2, 0),   SCALED_BY_INTEGERS(4, 0, true))    \
    X(Q3_K,    11, 110, decode_q3_k,    NULL,          256, 16, CODE_LINEAR(3, 4),   SCALED_BY_INTEGERS(6, 32, false))  \
    X(Q4_K,    12, 144, decode_q4_k,    quantize_q4_k, 256, 32, CODE_LINEAR(4, 0),   SCALED_BY_INTEGERS(6, 0, true))    \
    X(Q5_K,    13, 176, decode_q5_k,    quantize_q5_k, 256, 32, CODE_LINEAR(5, 0),   SCALED_BY_INTEGERS(6, 0, true))    \
    X(Q6_K,    14, 210, decode_q6_k,    quantize_q6_k, 256, 16, CODE_LINEAR(6, 32),  SCALED_BY_INTEGERS(8, 128, false)) \
    X(IQ4_NL,  20,  18, decode_q4_0,    NULL,           32, 32, CODE_BOOK(iq4, 127), SCALED_BY_D(false))                \
    X(IQ4_XS,  23, 136, decode_iq4_xs,  NULL,          256, 32, CODE_BOOK(iq4, 127), SCALED_BY_INTEGERS(6, 32, false))  \
    X(MXFP4,   39,  17, decode_mxfp4,   NULL,           32, 32, CODE_BOOK(fp4, 12),  SCALED_BY_E8M0)                    \
    X(NVFP4,   40,  36, decode_nvfp4,   NULL,           64, 16, CODE_BOOK(fp4, 12),  SCALED_BY_E4M3)                    \
    X(IQ1_S,   19,  50, decode_iq1_s,   NULL,          256, 32, CODE_LATTICE(iq1,      9, iq1,     8, 11, true),  SCALED_BY_ODD(3)) \
    X(IQ1_M,   29,  56, decode_iq1_m,   NULL,          256, 16, CODE_LATTICE(iq1,      9, iq1,     8, 11, true),  SCALED_BY_ODD(3)) \
    X(IQ2_XXS, 16,  66, decode_iq2_xxs, NULL,          256, 32, CODE_LATTICE(iq2,     43, iq2_xxs, 8,  8, false), SCALED_BY_ODD(3)) \
    X(IQ2_XS,  17,  74, decode_iq2_xs,  NULL,          256, 16, CODE_LATTICE(iq2,     43, iq2_xs,  8,  9, false), SCALED_BY_ODD(3)) \
    X(IQ2_S,   22,  82, decode_iq2_s,   NULL,          256, 16, CODE_LATTICE(iq2,     43, iq2_s,   8, 10, false), SCALED_BY_ODD(3)) \
    X(IQ3_XXS, 18,  98, decode_iq3_xxs, NULL,          256, 32, CODE_LATTICE(iq3_xxs, 31, iq3_xxs, 4,  8, false), SCALED_BY_ODD(1)) \
    X(IQ3_S,   21, 110, decode_iq3_s,   NULL,          256, 32, CODE_LATTICE(iq3_s,   15, iq3_s,   4,  9, false), SCALED_BY_ODD(0))
/* clang-format on */
