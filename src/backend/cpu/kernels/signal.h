/* Layer norms, Snake and convolutions. */
#pragma once

#include "backend/cpu/kernels/rows.h"

static void layer_norm(const float *x, const float *gain, const float *bias, size_t count,
                       float epsilon, float *out) {
    vf squares = {0};
    float mean = sum_of_row(x, count) / (float)count;
    for (size_t at = 0; at < count; at += LANES) {
        vi inside = lane_numbers() < (int32_t)(count - at);
        vf centred = select_f(inside, load_some(x + at, count - at) - mean, (vf){0});
        squares = fma_f(centred, centred, squares);
    }
    float sum = sum_of_lanes(squares);
    /* Squares that overflow would give just the bias, and hide the fault. */
    float factor = sum < INFINITY ? 1 / sqrtf(sum / (float)count + epsilon) : NAN;
    MAP_ROW(out, count, fma_f((ROW_AT(x) - mean) * factor, ROW_AT(gain), ROW_AT(bias)));
}

static void activate(const float *x, activation_kind activation, size_t count, float *out) {
#define ACTIVATION_LOOP(name, computed, defined_as) \
    if (activation == ACTIVATION_##name)            \
        MAP_ROW(out, count, activated(ACTIVATION_##name, ROW_AT(x)));
    EACH_ACTIVATION(ACTIVATION_LOOP)
}

static void snake(const float *x, const float *frequency, const float *gain, size_t count,
                  float *out) {
    MAP_ROW(out, count, snake_of(ROW_AT(x), ROW_AT(frequency), ROW_AT(gain)));
}

/* Two vectors of sums for each row, in all but a few of the tier's registers. */
enum { CONV_TILE = FLOAT_TILE > 6 ? 12 : 6 };

ALWAYS_INLINE void convolve_tile(const float *weights, const float *x, size_t channels, bool adds,
                                 float *sums) {
    vf partial[CONV_TILE][2] = {0};
    for (const float *end = x + channels; x < end; x++, weights += PANEL_ROWS) {
        vf left = load_f(weights), right = load_f(weights + LANES);
        UNROLL
        for (size_t t = 0; t < CONV_TILE; t++) {
            vf value = splat_f(x[t * STAGED_STRIDE]);
            partial[t][0] = fma_f(left, value, partial[t][0]);
            partial[t][1] = fma_f(right, value, partial[t][1]);
            IN_REGISTER(partial[t][0]);
            IN_REGISTER(partial[t][1]);
        }
    }
    UNROLL
    for (size_t t = 0; t < CONV_TILE; t++) {
        float *row = sums + t * CONV_SUMS_STRIDE;
        store_f(row, adds ? load_f(row) + partial[t][0] : partial[t][0]);
        store_f(row + LANES, adds ? load_f(row + LANES) + partial[t][1] : partial[t][1]);
    }
}

static void convolve(const float *weights, const float *staged, size_t rows, size_t channels,
                     bool adds, const float *next, float *sums) {
    enum { LINE_FLOATS = 16 };
    size_t lines = channels * PANEL_ROWS / LINE_FLOATS, fetched = 0;
    size_t share = ceil_div(lines, rows / CONV_TILE);
    for (size_t row = 0; row < rows; row += CONV_TILE) {
        for (size_t end = MIN(fetched + share, lines); fetched < end; fetched++)
            __builtin_prefetch(next + fetched * LINE_FLOATS, 0, 2);
        convolve_tile(weights, staged + row * STAGED_STRIDE, channels, adds,
                      sums + row * CONV_SUMS_STRIDE);
    }
}

static const audio_kernels signal_table = {layer_norm, activate, snake, convolve, CONV_TILE};
