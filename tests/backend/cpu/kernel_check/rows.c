#include <math.h>
#include <stdlib.h>

#include "backend/cpu/kernel_check/harness.h"

typedef enum {
    ADD,
    MUL,
    SCALE,
    ADD_SCALED,
    SOFT_CAP,
    SILU,
    GELU,
    NORM,
    ROPE_HALF,
    ROPE_PAIR,
    KINDS
} row_kind;

static const char *const kind_names[] = {
    "add",  "mul",  "scale",    "add_scaled",  "soft_cap",
    "silu", "gelu", "rms_norm", "rope halves", "rope neighbours"};

static const float FACTOR = 30, EPSILON = 1e-5f;

static void run_kind(const cpu_kernels *k, row_kind kind, const float *a, const float *b,
                     size_t count, float *out) {
    if (kind == ADD) k->add(a, b, count, out);
    if (kind == MUL) k->mul(a, b, count, out);
    if (kind == SCALE) k->scale(a, FACTOR, count, out);
    if (kind == ADD_SCALED) k->add_scaled(a, b, FACTOR, count, out);
    if (kind == SOFT_CAP) k->soft_cap(a, FACTOR, count, out);
    if (kind == SILU) k->glu(a, b, ACTIVATION_SILU, count, out);
    if (kind == GELU) k->glu(a, b, ACTIVATION_GELU_TANH, count, out);
    if (kind == NORM) k->rms_norm(a, b, count, EPSILON, out);
    if (kind == ROPE_HALF) k->rope(a, b, count / 2, ROPE_HALVES, out);
    if (kind == ROPE_PAIR) k->rope(a, b, count / 2, ROPE_NEIGHBOURS, out);
}

static double rotated(bool halves, const float *a, const float *table, size_t pairs, size_t i) {
    size_t pair = halves ? i % pairs : i / 2;
    bool second = halves ? i >= pairs : i % 2;
    double other = a[halves ? (i + pairs) % (2 * pairs) : i ^ 1];
    return (double)a[i] * table[pair] + (second ? other : -other) * table[pairs + pair];
}

static double wanted_at(row_kind kind, const float *a, const float *b, size_t count, size_t i) {
    double x = a[i], y = b[i], squares = 0;
    switch (kind) {
    case ADD:
        return x + y;
    case MUL:
        return x * y;
    case SCALE:
        return x * FACTOR;
    case ADD_SCALED:
        return x + y * FACTOR;
    case SOFT_CAP:
        return FACTOR * tanh(x / FACTOR);
    case SILU:
        return x / (1 + exp(-x)) * y;
    case GELU:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) * y;
    case NORM:
        for (size_t j = 0; j < count; j++) squares += (double)a[j] * a[j];
        return x / sqrt(squares / (double)count + EPSILON) * y;
    default:
        return rotated(kind == ROPE_HALF, a, b, count / 2, i);
    }
}

static void check_row(harness *h, row_kind kind, size_t count, float limit, bool with_nan) {
    begin_case(h, "%s of %zu values up to %g", kind_names[kind], count, limit);
    float *a = random_floats(h, count, limit), *b = random_floats(h, count, 1);
    float *out = must_allocate(count * sizeof *out);
    if (with_nan) a[rng_below(&h->random, (uint32_t)count)] = NAN;
    run_kind(h->kernels, kind, a, b, count, out);
    /* Where terms cancel, the error follows the terms and not the result. */
    double terms = kind == ADD_SCALED ? FACTOR : kind >= ROPE_HALF ? limit : fminf(limit, 1);
    for (size_t i = 0; i < count; i++) {
        double wanted = wanted_at(kind, a, b, count, i);
        expect_near(h, out[i], wanted, 2e-6 * fabs(wanted) + 2e-7 * terms, i);
    }
    run_kind(h->kernels, kind, a, b, count, a);
    for (size_t i = 0; i < count; i++) expect_near(h, a[i], out[i], 0, i);
    free(a);
    free(b);
    free(out);
    end_case(h);
}

void check_rows(harness *h) {
    static const size_t counts[] = {1,  2,  3,  4,  6,  7,  8,  9,  14, 15,
                                    16, 17, 18, 30, 32, 34, 63, 64, 66, 200};
    static const float limits[] = {1e-3f, 8, 100, 1e6f};
    for (row_kind kind = 0; kind < KINDS; kind++)
        for (size_t c = 0; c < COUNT_OF(counts); c++) {
            if (kind >= ROPE_HALF && counts[c] % 2) continue;
            for (size_t l = 0; l < COUNT_OF(limits); l++)
                check_row(h, kind, counts[c], limits[l], false);
            check_row(h, kind, counts[c], 1, true);
        }
}
