/* Checks each CPU kernel against plain arithmetic in doubles, and times it. */
#pragma once

#include "backend/cpu/tier.h"
#include "base/random.h"

typedef struct {
    const char *tier;
    const cpu_kernels *kernels;
    rng random;
    char subject[128]; /* what is being checked, for messages */
    bool subject_failed;
    int passed, failed;
} harness;

/* Brackets one case. */
void begin_case(harness *h, const char *format, ...) PRINTF_LIKE(2, 3);
void end_case(harness *h);

void expect(harness *h, bool holds, const char *what);
void expect_near(harness *h, double got, double wanted, double tolerance, size_t index);

/* Exactly `bytes`, so that sanitizers see any access past the end. Never NULL. */
void *must_allocate(size_t bytes);

/* In (-limit, limit). */
float random_float(harness *h, float limit);
float *random_floats(harness *h, size_t count, float limit);

/* A whole number. Each 32 hold one that makes the step 1, so rounding them loses nothing. */
float exact_activation(harness *h, tensor_type type, size_t token, size_t column);

void check_matmuls(harness *h);
void check_attention(harness *h);
void check_rows(harness *h);

/* Multiply-adds a second of one core, from the tier's instructions alone; zero if unknown. */
typedef struct {
    double bytes, floats, bf16;
} core_ceilings;

core_ceilings measure_ceilings(const char *tier);

/* Prints a line of the timing table. `work` does `multiply_adds` each time it is called. */
void time_kernel(const harness *h, const char *name, void (*work)(const void *argument),
                 const void *argument, double multiply_adds, double ceiling);
void time_matmuls(harness *h, core_ceilings ceilings);
void time_attention(harness *h, core_ceilings ceilings);
