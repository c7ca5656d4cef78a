#include "quant/fit.h"

#include <float.h>
#include <math.h>

#include "quant/half.h"

/* A NaN counts as the largest. */
static inline float largest_magnitude(const float *weights, int count) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) {
        int32_t bits = (int32_t)(bits_of_float(weights[i]) & 0x7fffffff);
        largest = MAX(largest, bits);
    }
    return float_from_bits((uint32_t)largest);
}

/* The first weight of the largest magnitude, with its sign. */
static inline float peak_of(const float *weights, int count) {
    float largest = largest_magnitude(weights, count);
    for (int i = 0; i < count; i++)
        if (fabsf(weights[i]) == largest) return weights[i];
    return largest;
}

typedef struct {
    float low, high;
} range;

static inline range range_of(const float *weights, int count) {
    range all = {weights[0], weights[0]};
    for (int i = 1; i < count; i++)
        all = (range){MIN(weights[i], all.low), MAX(weights[i], all.high)};
    return all;
}

/* No type reaches the bound, and below it no step of a fit overflows. */
static inline bool mark_if_unfit(float largest, block_fields *fields) {
    if (fabsf(largest) < 0x1p40f) return false;
    fields->d = NAN;
    return true;
}

static inline float inverse_of(float step) {
    return fabsf(step) < FLT_MIN ? 0 : 1 / step;
}

void fit_centred(const float *weights, int code_bits, block_fields *fields) {
    float peak = peak_of(weights, 32), middle = (float)(1 << (code_bits - 1));
    if (mark_if_unfit(peak, fields)) return;
    fields->d = peak / -middle;
    float inverse = inverse_of(fields->d);
    int top = (1 << code_bits) - 1;
    for (int i = 0; i < 32; i++) {
        int code = (int)(weights[i] * inverse + (middle + 0.5f));
        fields->code[i] = (uint8_t)MIN(code, top);
    }
}

void fit_range(const float *weights, int code_bits, block_fields *fields) {
    if (mark_if_unfit(largest_magnitude(weights, 32), fields)) return;
    range all = range_of(weights, 32);
    fields->d = (all.high - all.low) / (float)((1 << code_bits) - 1);
    fields->dmin = -all.low;
    float inverse = inverse_of(fields->d);
    for (int i = 0; i < 32; i++)
        fields->code[i] = (uint8_t)(int)((weights[i] - all.low) * inverse + 0.5f);
}

void fit_bytes(const float *weights, block_fields *fields) {
    float largest = largest_magnitude(weights, 32);
    if (mark_if_unfit(largest, fields)) return;
    fields->d = largest / 127;
    float inverse = inverse_of(fields->d);
    for (int i = 0; i < 32; i++) {
        /* Adding the float below a half and truncating equals roundf, and vectorizes. */
        float level = weights[i] * inverse;
        fields->code[i] = (uint8_t)((int)(level + copysignf(0x1.fffffep-2f, level)) + 128);
    }
}

/* The grouped types. A group can only have the grids that its integer scale and min express, so
 * d and dmin are fixed first, and each group tries the integers near those that span it. */

typedef float floats __attribute__((vector_size(16)));
typedef int32_t masks __attribute__((vector_size(16)));
enum { LANES = 4 };

/* The values first + step * code, for codes from 0 to top. */
typedef struct {
    float first, step, top;
} grid;

static inline floats load_floats(const float *weights) {
    floats loaded;
    memcpy(&loaded, weights, sizeof loaded);
    return loaded;
}

static inline floats nearest_codes(floats weights, grid points) {
    floats zero = {0}, top = zero + points.top;
    floats code = (weights - points.first) * inverse_of(points.step);
    masks over = code > top;
    code = (floats)(((masks)code & (code > zero) & ~over) | ((masks)top & over));
    return (code + 0x1p23f) - 0x1p23f;
}

static inline float squared_error(const float *weights, int count, grid points) {
    floats sum = {0};
    for (int i = 0; i < count; i += LANES) {
        floats wanted = load_floats(weights + i);
        floats miss = nearest_codes(wanted, points) * points.step - (wanted - points.first);
        sum += miss * miss;
    }
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

static void store_codes(const float *weights, int count, grid points, uint8_t *code) {
    for (int i = 0; i < count; i += LANES) {
        floats nearest = nearest_codes(load_floats(weights + i), points);
        for (int lane = 0; lane < LANES; lane++) code[i + lane] = (uint8_t)nearest[lane];
    }
}

/* Rounding down would cut the largest weights short, by much where F16 is subnormal. */
static float round_up_to_f16(float value) {
    uint16_t half = f32_to_f16(value);
    return f16_to_f32((uint16_t)(half + (f16_to_f32(half) < value)));
}

static inline int nearest_within(float value, int low, int high) {
    return (int)(MIN(MAX(value, (float)low), (float)high) + 0.5f);
}

static grid range_grid(const block_fields *fields, int scale, int min, float top) {
    return (grid){-fields->dmin * (float)min, fields->d * (float)scale, top};
}

static void search_range_group(const float *weights, range span, float top, int group,
                               block_fields *fields) {
    enum { SCALES_TRIED = 8, MINS_TRIED = 5 };
    float per_min = inverse_of(fields->dmin), middle = (span.low + span.high) / 2, least = INFINITY;
    float spanning = (span.high - span.low) / top * inverse_of(fields->d);
    int first_scale = nearest_within(spanning - 5, 0, 64 - SCALES_TRIED);
    for (int scale = first_scale; scale < first_scale + SCALES_TRIED; scale++) {
        float centred = (fields->d * (float)scale * top / 2 - middle) * per_min;
        int first_min = nearest_within(centred - 2, 0, 64 - MINS_TRIED);
        for (int min = first_min; min < first_min + MINS_TRIED; min++) {
            float error = squared_error(weights, 32, range_grid(fields, scale, min, top));
            if (error >= least) continue;
            least = error;
            fields->scale[group] = (int8_t)scale;
            fields->min[group] = (uint8_t)min;
        }
    }
    grid best = range_grid(fields, fields->scale[group], fields->min[group], top);
    store_codes(weights, 32, best, fields->code + 32 * group);
}

void fit_grouped_range(const float *weights, int code_bits, block_fields *fields) {
    if (mark_if_unfit(largest_magnitude(weights, 256), fields)) return;
    float top = (float)((1 << code_bits) - 1), widest = 0, deepest = 0;
    range spans[8];
    for (int g = 0; g < 8; g++) {
        spans[g] = range_of(weights + 32 * g, 32);
        spans[g].low = MIN(spans[g].low, 0); /* a grid cannot start above zero */
        widest = MAX(spans[g].high - spans[g].low, widest);
        deepest = MAX(-spans[g].low, deepest);
    }
    fields->d = round_up_to_f16(widest / top / 63);
    fields->dmin = round_up_to_f16(deepest / 63);
    if (isinf(fields->d) || isinf(fields->dmin)) return;
    for (int g = 0; g < 8; g++) search_range_group(weights + 32 * g, spans[g], top, g, fields);
}

static grid centred_grid(const block_fields *fields, int scale) {
    float step = fields->d * (float)scale;
    return (grid){-32 * step, step, 63};
}

static void search_centred_group(const float *weights, int group, block_fields *fields) {
    enum { SCALES_TRIED = 16 };
    float peak = peak_of(weights, 16), least = INFINITY;
    int sign = peak > 0 ? -1 : 1; /* the levels reach further below zero than above */
    float reaching = fabsf(peak) / 32 * inverse_of(fields->d);
    int first = nearest_within(reaching - 2, 0, 128 - SCALES_TRIED);
    for (int size = first; size < first + SCALES_TRIED; size++) {
        float error = squared_error(weights, 16, centred_grid(fields, sign * size));
        if (error >= least) continue;
        least = error;
        fields->scale[group] = (int8_t)(sign * size);
    }
    store_codes(weights, 16, centred_grid(fields, fields->scale[group]), fields->code + 16 * group);
}

void fit_grouped_centred(const float *weights, block_fields *fields) {
    float largest = largest_magnitude(weights, 256);
    if (mark_if_unfit(largest, fields)) return;
    /* Short of 127, so that the largest group has scales to try on both sides. */
    fields->d = round_up_to_f16(largest / 32 / 120);
    if (isinf(fields->d)) return;
    for (int g = 0; g < 16; g++) search_centred_group(weights + 16 * g, g, fields);
}
