/* Matrix products in a 7B model's shape, over more weights than a processor's cache holds. */
#include <math.h>

#include "base/alloc.h"
#include "device/probe/trials.h"
#include "device/probe/workload.h"
#include "os/clock.h"

enum { WIDTH = 4096, MATRICES = 8, PROMPT_TOKENS = 128, ANSWER_TOKENS = 32 };

/* An idle GPU takes a moment to raise its clock. */
enum { MIN_RUNS = 2, MAX_RUNS = 50 };
static const double ENOUGH_SECONDS = 0.2;

typedef struct {
    workload work;
    value_id input;
    float rows[PROMPT_TOKENS][WIDTH];
    stage_handler *enter;
} race;

static keel_status build_race(race *r, keel_error *err) {
    builder *b = &r->work.b;
    value_id x = r->input = build_input(b, "x", TYPE_F32, build_symbol(b, PROMPT_TOKENS), WIDTH);
    for (size_t i = 0; i < MATRICES; i++)
        x = build_matmul(b, workload_matrix(&r->work, TYPE_Q4_K, WIDTH, WIDTH), x);
    build_output(b, "y", x);
    for (size_t t = 0; t < PROMPT_TOKENS; t++)
        for (size_t i = 0; i < WIDTH; i++) r->rows[t][i] = (float)rng_unit(&r->work.random) - 0.5f;
    return workload_finish(&r->work, err);
}

static keel_status best_time(const race *r, loaded_workload *loaded, size_t tokens, double *best,
                             keel_error *err) {
    executable *plan;
    r->enter(STAGE_COMPILE);
    TRY(workload_plan(loaded, tokens, &plan, err));
    r->enter(STAGE_MEASURE);
    TRY(executable_write(plan, r->input, r->rows, tokens, err));
    *best = INFINITY;
    double spent = 0;
    for (int runs = 0; runs < MAX_RUNS && (runs < MIN_RUNS || spent < ENOUGH_SECONDS); runs++) {
        double start = clock_seconds();
        TRY(executable_run(plan, &(symbol_sizes){{tokens}}, err));
        double took = clock_seconds() - start;
        *best = fmin(*best, took);
        spent += took;
    }
    return KEEL_OK;
}

/* A device whose answer alone takes longer than `to_beat` is spared the prompt. */
static keel_status time_request(const race *r, device *dev, double to_beat, double *seconds,
                                keel_error *err) {
    loaded_workload loaded = {0};
    double token = 0, prompt = 0;
    r->enter(STAGE_MEASURE);
    keel_status status = workload_load(&r->work, dev, &loaded, err);
    if (status == KEEL_OK) status = best_time(r, &loaded, 1, &token, err);
    if (status == KEEL_OK && ANSWER_TOKENS * token <= to_beat)
        status = best_time(r, &loaded, PROMPT_TOKENS, &prompt, err);
    workload_unload(&loaded);
    *seconds = prompt + ANSWER_TOKENS * token;
    return status;
}

keel_status trial_measure(device *dev, device *cpu, stage_handler *enter, double *speedup,
                          keel_error *err) {
    race *r = NEW(race);
    if (!r) return FAIL_MEMORY(err, "the probe's weights");
    r->enter = enter;
    double on_cpu, on_device;
    keel_status status = build_race(r, err);
    if (status == KEEL_OK) status = time_request(r, cpu, INFINITY, &on_cpu, err);
    if (status == KEEL_OK) status = time_request(r, dev, on_cpu, &on_device, err);
    if (status == KEEL_OK) *speedup = on_cpu / on_device;
    workload_free(&r->work);
    mem_free(r);
    return status;
}
