/* A chain of as many kernels as a model's step has, replayed after uploads. Some ROCm releases read
 * stale memory in graphs of about 200 kernels or more, and one layer has far fewer. */
#include "device/probe/trials.h"
#include "device/probe/workload.h"

enum { LINKS = 320, COLS = 32, RUNS = 3 };

/* Too many rows for a persistent kernel. */
enum { LONG_STEP = 32 };

static keel_status run_once(executable *plan, value_id x, value_id sum, size_t rows,
                            keel_error *err) {
    float given[RUNS * COLS], got[RUNS * COLS];
    for (size_t i = 0; i < rows * COLS; i++) given[i] = (float)(rows * 100 + i);
    TRY(executable_write(plan, x, given, rows, err));
    TRY(executable_run(plan, &(symbol_sizes){{rows}}, err));
    TRY(executable_read(plan, sum, 0, rows, got, err));
    /* These whole numbers are exact in a float. */
    for (size_t i = 0; i < rows * COLS; i++)
        if (got[i] != (LINKS + 1) * given[i])
            return FAIL(err, KEEL_ERROR_NUMERIC, "", "run %zu of a long graph gave wrong values",
                        rows);
    return KEEL_OK;
}

keel_status trial_replay(device *dev, probe_stage stage, stage_handler *enter, keel_error *err) {
    size_t bound = stage == STAGE_REPLAY ? LONG_STEP : RUNS;
    workload work = {0};
    loaded_workload loaded = {0};
    value_id x = build_input(&work.b, "x", TYPE_F32, build_symbol(&work.b, bound), COLS), sum = x;
    for (size_t i = 0; i < LINKS; i++) sum = build_add(&work.b, sum, x);
    build_output(&work.b, "sum", sum);
    enter(STAGE_COMPILE);
    keel_status status = workload_finish(&work, err);
    if (status == KEEL_OK) status = workload_load(&work, dev, &loaded, err);
    plan_options options = {.bounds = {{bound}}, .no_fusion = true};
    if (status == KEEL_OK)
        status = executable_create(loaded.weights, loaded.states, &options, loaded.plans, err);
    if (status == KEEL_OK) enter(stage);
    for (size_t rows = 1; rows <= RUNS && status == KEEL_OK; rows++)
        status = run_once(loaded.plans[0], x, sum, rows, err);
    workload_unload(&loaded);
    workload_free(&work);
    return status;
}
