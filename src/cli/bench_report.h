/* Prints the results of `keel bench`, with llama-bench's columns and keys. */
#pragma once

#include <jansson.h>

#include "cli/load.h"

typedef struct {
    size_t prompt, generation, depth, sequences;
    double acceptance; /* of drafts, or zero for none */
} bench_test;

typedef struct {
    char text[136];
} test_name;

/* "pp512", "tg128 @ d4096" */
test_name name_test(const bench_test *test);

typedef struct {
    const loaded_model *loaded;
    const model_flags *settings;
    bench_test test;
    const double *seconds; /* one for each repetition */
    double depth_speed; /* tokens a second at which the depth was filled; zero if it was cached */
} bench_result;

/* Start from {.flags = flags}. */
typedef struct {
    const bench_flags *flags;
    json_t *rows;
} bench_report;

/* Prints the result at once, where the format allows. */
keel_status report_add(bench_report *report, const bench_result *result, keel_error *err);
keel_status report_finish(const bench_report *report, keel_error *err);
void report_free(bench_report *report);
