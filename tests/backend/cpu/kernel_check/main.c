/* kernel_check [--time] [TIER...]: with no tier named, all that this machine runs. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernel_check/harness.h"
#include "os/clock.h"

void begin_case(harness *h, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(h->subject, sizeof h->subject, format, values);
    va_end(values);
    h->subject_failed = false;
}

void end_case(harness *h) {
    h->failed += h->subject_failed;
    h->passed += !h->subject_failed;
}

void expect(harness *h, bool holds, const char *what) {
    if (holds || h->subject_failed) return;
    printf("FAILED %s: %s: %s\n", h->tier, h->subject, what);
    h->subject_failed = true;
}

void expect_near(harness *h, double got, double wanted, double tolerance, size_t index) {
    if (isnan(wanted) ? isnan(got) : fabs(got - wanted) <= tolerance) return;
    char what[128];
    snprintf(what, sizeof what, "at %zu, %.9g is not within %.3g of %.9g", index, got, tolerance,
             wanted);
    expect(h, false, what);
}

void *must_allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 64, bytes ? bytes : 1) != 0) abort();
    return memset(memory, 0, bytes);
}

float random_float(harness *h, float limit) {
    return (float)(2 * rng_unit(&h->random) - 1) * limit;
}

float *random_floats(harness *h, size_t count, float limit) {
    float *values = must_allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = random_float(h, limit);
    return values;
}

/* As in kernels/magnitudes.h. */
static bool rounds_to_magnitudes(const harness *h, tensor_type type) {
    return !strcmp(h->tier, "avx2") &&
           (type == TYPE_Q8_0 || type == TYPE_IQ4_NL || type == TYPE_IQ4_XS);
}

float exact_activation(harness *h, tensor_type type, size_t token, size_t column) {
    size_t apart = column % 32 ^ token * 11 % 32;
    if (!rounds_to_magnitudes(h, type))
        return apart ? (float)rng_below(&h->random, 255) - 127 : 127;
    /* The columns that share a sum with the large one are 1, 4 and 5 apart, and make it 252. */
    size_t size = apart & ~5u ? rng_below(&h->random, 64) : apart ? apart : 242;
    return rng_below(&h->random, 2) ? (float)size : -(float)size;
}

void time_kernel(const harness *h, const char *name, void (*work)(const void *argument),
                 const void *argument, double multiply_adds, double ceiling) {
    /* The best of many short rounds is the figure least touched by other work on the machine. */
    int calls = (int)(2e7 / multiply_adds) + 1;
    double best = INFINITY;
    for (int round = 0; round < 100; round++) {
        double start = clock_seconds();
        for (int i = 0; i < calls; i++) work(argument);
        best = fmin(best, clock_seconds() - start);
    }
    double rate = multiply_adds * calls / best;
    printf("%-12s %-28s %7.1f G/s", h->tier, name, rate / 1e9);
    if (ceiling > 0) printf("  %3.0f%% of %.0f", 100 * rate / ceiling, ceiling / 1e9);
    printf("\n");
}

static void run_tier(harness *h, const cpu_tier *tier, bool timing) {
    h->tier = tier->name;
    h->kernels = tier->kernels;
    h->random = (rng){1};
    if (timing) {
        core_ceilings ceilings = measure_ceilings(tier->name);
        time_matmuls(h, ceilings);
        time_attention(h, ceilings);
        return;
    }
    printf("checking %s\n", tier->name);
    check_matmuls(h);
    check_attention(h);
    check_rows(h);
}

static const cpu_tier *tier_named(const char *name) {
    const cpu_tier *tier;
    for (size_t i = 0; (tier = cpu_tier_at(i)) && strcmp(tier->name, name) != 0;) i++;
    return tier;
}

int main(int argc, char **argv) {
    bool timing = argc > 1 && strcmp(argv[1], "--time") == 0;
    harness h = {0};
    for (int i = 1 + timing; i < argc; i++) {
        const cpu_tier *tier = tier_named(argv[i]);
        if (!tier || !cpu_tier_runs_here(tier)) {
            fprintf(stderr, "this machine does not run a tier named %s\n", argv[i]);
            return 2;
        }
        run_tier(&h, tier, timing);
    }
    const cpu_tier *tier;
    for (size_t i = 0; argc == 1 + timing && (tier = cpu_tier_at(i)); i++)
        if (cpu_tier_runs_here(tier)) run_tier(&h, tier, timing);
    if (!timing) printf("%d passed, %d failed\n", h.passed, h.failed);
    return h.failed != 0;
}
