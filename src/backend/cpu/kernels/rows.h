/* Kernels that work along one row. */
#pragma once

#include "backend/cpu/kernels/vector_math.h"

/* Stores `expression` for each vector of a row. It reads its inputs with ROW_AT(array). */
#define ROW_AT(array) load_some((array) + at, lanes)
#define MAP_ROW(out, count, expression)                                             \
    do {                                                                            \
        size_t at = 0, lanes = LANES;                                               \
        for (; at + LANES <= (count); at += LANES) store_f((out) + at, expression); \
        lanes = (count) % LANES;                                                    \
        if (lanes) store_some((out) + at, expression, lanes);                       \
    } while (0)

static void rms_norm(const float *x, const float *gain, size_t count, float epsilon, float *out) {
    vf squares[4] = {0};
    size_t done = 0;
    for (; done + 4 * LANES <= count; done += 4 * LANES) {
        UNROLL
        for (int i = 0; i < 4; i++) {
            vf value = load_f(x + done + i * LANES);
            squares[i] = fma_f(value, value, squares[i]);
        }
    }
    for (; done < count; done += LANES) {
        vf value = load_some(x + done, count - done);
        squares[0] = fma_f(value, value, squares[0]);
    }
    float sum = sum_of_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]));
    /* Squares that overflow would give a row of zeros, and hide the fault. */
    float factor = sum < INFINITY ? 1 / sqrtf(sum / (float)count + epsilon) : NAN;
    MAP_ROW(out, count, ROW_AT(x) * factor * ROW_AT(gain));
}

static void add(const float *a, const float *b, size_t count, float *out) {
    MAP_ROW(out, count, ROW_AT(a) + ROW_AT(b));
}

static void mul(const float *a, const float *b, size_t count, float *out) {
    MAP_ROW(out, count, ROW_AT(a) * ROW_AT(b));
}

static void scale(const float *x, float factor, size_t count, float *out) {
    MAP_ROW(out, count, ROW_AT(x) * factor);
}

static void shift(const float *x, float addend, size_t count, float *out) {
    MAP_ROW(out, count, ROW_AT(x) + addend);
}

static float sum_of_row(const float *x, size_t count) {
    vf sums = {0};
    for (size_t at = 0; at < count; at += LANES) sums += load_some(x + at, count - at);
    return sum_of_lanes(sums);
}

static void add_scaled(const float *a, const float *b, float factor, size_t count, float *out) {
    MAP_ROW(out, count, fma_f(ROW_AT(b), splat_f(factor), ROW_AT(a)));
}

static void soft_cap(const float *x, float cap, size_t count, float *out) {
    MAP_ROW(out, count, soft_capped(ROW_AT(x), cap));
}

/* Each activation has a loop of its own. */
static void glu(const float *gate, const float *up, activation_kind activation, size_t count,
                float *out) {
#define GLU_LOOP(name, computed, defined_as) \
    if (activation == ACTIVATION_##name)     \
        MAP_ROW(out, count, activated(ACTIVATION_##name, ROW_AT(gate)) * ROW_AT(up));
    EACH_ACTIVATION(GLU_LOOP)
}

/* Lanes 2i and 2i + 1 both get from[i]. */
ALWAYS_INLINE vf load_doubled(const float *from) {
    vf doubled = {0};
    UNROLL
    for (int i = 0; i < LANES; i++) doubled[i] = from[i / 2];
    return doubled;
}

static void rope(const float *x, const float *table, size_t pairs, rope_pairing pairing,
                 float *out) {
    const float *cosines = table, *sines = table + pairs;
    bool halves = pairing == ROPE_HALVES;
    size_t i = 0;
    for (; halves && i + LANES <= pairs; i += LANES) {
        vf a = load_f(x + i), b = load_f(x + pairs + i);
        vf cosine = load_f(cosines + i), sine = load_f(sines + i);
        store_f(out + i, a * cosine - b * sine);
        store_f(out + pairs + i, a * sine + b * cosine);
    }
    for (; !halves && i + LANES / 2 <= pairs; i += LANES / 2) {
        vf own = load_f(x + 2 * i), other = (vf)swap_lanes((vi)own, 1);
        vf signs = to_float((lane_numbers() & 1) * 2 - 1);
        store_f(out + 2 * i,
                own * load_doubled(cosines + i) + other * signs * load_doubled(sines + i));
    }
    for (; i < pairs; i++) {
        size_t first = halves ? i : 2 * i, second = halves ? pairs + i : 2 * i + 1;
        float a = x[first], b = x[second];
        out[first] = a * cosines[i] - b * sines[i];
        out[second] = a * sines[i] + b * cosines[i];
    }
}

/* `size` is a power of two, and whole vectors. */
static void hadamard(const float *x, size_t size, float *out) {
    float factor = 1 / sqrtf((float)size);
    for (size_t at = 0; at < size; at += LANES) {
        vf value = load_f(x + at) * factor;
        UNROLL
        for (int distance = 1; distance < LANES; distance *= 2) {
            vi signs = ((lane_numbers() & distance) != 0) & INT32_MIN;
            value = (vf)((vi)value ^ signs) + (vf)swap_lanes((vi)value, distance);
        }
        store_f(out + at, value);
    }
    for (size_t distance = LANES; distance < size; distance *= 2)
        for (float *pair = out; pair < out + size; pair += 2 * distance)
            for (size_t at = 0; at < distance; at += LANES) {
                vf a = load_f(pair + at), b = load_f(pair + distance + at);
                store_f(pair + at, a + b);
                store_f(pair + distance + at, a - b);
            }
}
