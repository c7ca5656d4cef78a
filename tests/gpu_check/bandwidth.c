/* The contract has no plain copy, so the passes are graphs: one reads F32 weights in products, and
 * one reads and writes rows. Either is a lower bound on what the memory can do. */
#include <math.h>

#include "device/probe/workload.h"
#include "gpu_check/parts.h"
#include "os/clock.h"

enum { COLS = 4096, LONG_ROW = 64 * COLS, PASSES = 16, MIN_RUNS = 3 };

/* An idle GPU takes a moment to raise its clock. */
static const double ENOUGH_SECONDS = 0.3;

typedef void pass_builder(builder *b, value_id weight);

static void build_reads(builder *b, value_id weight) {
    value_id x = build_input(b, "x", TYPE_F32, fixed_rows(1), COLS);
    for (int i = 0; i < PASSES; i++) x = build_view_cols(b, build_matmul(b, weight, x), 0, COLS);
    build_output(b, "y", build_scale(b, x, 1));
}

static void build_copies(builder *b, value_id weight) {
    value_id x = weight;
    for (int i = 0; i < PASSES / 2; i++) x = build_scale(b, x, -1);
    build_output(b, "y", build_scale(b, build_view_rows(b, x, 0, 1), 1));
}

static keel_status best_time(const workload *work, device *dev, loaded_workload *loaded,
                             double enough, double *best, keel_error *err) {
    TRY(workload_load(work, dev, loaded, err));
    TRY(executable_create(loaded->weights, loaded->states, &(plan_options){.no_fusion = true},
                          &loaded->plans[0], err));
    double spent = 0;
    for (int runs = 0; runs < MIN_RUNS || spent < enough; runs++) {
        double start = clock_seconds();
        TRY(executable_run(loaded->plans[0], &loaded->bounds, err));
        double took = clock_seconds() - start;
        *best = fmin(*best, took);
        spent += took;
    }
    return KEEL_OK;
}

keel_status measure_bandwidth(device *dev, bool tiny, double *rate, keel_error *err) {
    static pass_builder *const kinds[] = {build_reads, build_copies};
    size_t bytes = (size_t)MIN(512 * MIB, dev->info.free_bytes / 4);
    size_t numbers = tiny ? LONG_ROW : round_up(MAX(bytes / 4, (size_t)COLS * COLS), LONG_ROW);
    double best = INFINITY;
    for (size_t i = tiny; i < COUNT_OF(kinds); i++) {
        workload work = {0};
        loaded_workload loaded = {0};
        size_t cols = kinds[i] == build_reads ? COLS : LONG_ROW;
        kinds[i](&work.b, workload_matrix(&work, TYPE_F32, numbers / cols, cols));
        keel_status status = workload_finish(&work, err);
        if (status == KEEL_OK)
            status = best_time(&work, dev, &loaded, tiny ? 0 : ENOUGH_SECONDS, &best, err);
        workload_unload(&loaded);
        workload_free(&work);
        TRY(status);
    }
    *rate = (double)(PASSES * numbers * sizeof(float)) / best;
    return KEEL_OK;
}
