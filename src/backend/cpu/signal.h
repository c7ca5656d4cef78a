/* A tier's kernels for the operations of audio networks. */
#pragma once

#include "graph/graph.h"

/* A convolution takes its input CONV_CHANNELS columns at a time, and makes up to CONV_OUTPUTS. Rows
 * of both are an odd number of cache lines apart, which keeps a tile's rows in different sets. */
enum { CONV_CHANNELS = 128, CONV_OUTPUTS = 256 };
enum { STAGED_STRIDE = CONV_CHANNELS + 16, CONV_SUMS_STRIDE = CONV_OUTPUTS + 16 };

typedef struct {
    /* In these three, `out` may be x. */
    void (*layer_norm)(const float *x, const float *gain, const float *bias, size_t count,
                       float epsilon, float *out);
    void (*activate)(const float *x, activation_kind activation, size_t count, float *out);
    void (*snake)(const float *x, const float *frequency, const float *gain, size_t count,
                  float *out);

    /* Multiplies staged rows, whose count is a multiple of conv_tile, by as many columns of a panel
     * of F32 weights. The products are added to the sums, or else replace them. Meanwhile as many
     * weights at `next` are drawn into the cache. */
    void (*convolve)(const float *weights, const float *staged, size_t rows, size_t channels,
                     bool adds, const float *next, float *sums);
    size_t conv_tile;
} audio_kernels;
