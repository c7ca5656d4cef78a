/* Matrix products or layers in a 7B model's shape, over more weights than a processor's cache
 * holds. */
#include <math.h>

#include "base/alloc.h"
#include "device/probe/layer.h"
#include "device/probe/trials.h"
#include "os/clock.h"

enum { WIDTH = 4096, MATRICES = 8, PROMPT_TOKENS = 128, ANSWER_TOKENS = 32 };
enum { LAYERS = 8, DRAFT_TOKENS = 4, PAGES = 8 };

/* An idle GPU takes a moment to raise its clock. */
enum { MIN_RUNS = 2, MAX_RUNS = 50 };
static const double ENOUGH_SECONDS = 0.2;

static const layer_shape shape = {.width = WIDTH,
                                  .hidden = (size_t)3 * WIDTH,
                                  .head_size = 128,
                                  .kv_width = WIDTH / 4,
                                  .pages = PAGES};
static const int32_t page_table[PAGES] = {0, 1, 2, 3, 4, 5, 6, 7};

typedef struct {
    workload work;
    value_id input, output;
    paged_inputs paged;
    bool has_layers;
    float rows[PROMPT_TOKENS][WIDTH];
    stage_handler *enter;
} race;

static keel_status build_race(race *r, keel_error *err) {
    builder *b = &r->work.b;
    row_count tokens = build_symbol(b, PROMPT_TOKENS);
    value_id x = r->input = build_input(b, "x", TYPE_F32, tokens, WIDTH);
    if (r->has_layers) {
        r->paged = paged_inputs_add(b, tokens, PAGES);
        x = layers_add(&r->work, &shape, LAYERS, &r->paged, x);
    }
    for (size_t i = 0; i < MATRICES && !r->has_layers; i++)
        x = build_matmul(b, workload_matrix(&r->work, TYPE_Q4_K, WIDTH, WIDTH), x);
    build_output(b, "y", r->output = x);
    for (size_t t = 0; t < PROMPT_TOKENS; t++)
        for (size_t i = 0; i < WIDTH; i++) r->rows[t][i] = (float)rng_unit(&r->work.random) - 0.5f;
    return workload_finish(&r->work, err);
}

/* Blocks that race show only on a busy GPU, as results that differ from run to run. */
static keel_status check_steady(const race *r, executable *plan, bool is_first, float *first,
                                keel_error *err) {
    float row[WIDTH];
    TRY(executable_read(plan, r->output, 0, 1, is_first ? first : row, err));
    if (is_first || memcmp((const void *)row, (const void *)first, sizeof row) == 0) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NUMERIC, "", "the same step gave different results");
}

static keel_status best_time(const race *r, loaded_workload *loaded, size_t tokens, double *best,
                             keel_error *err) {
    executable *plan;
    r->enter(STAGE_COMPILE);
    TRY(workload_plan(loaded, tokens, &plan, err));
    r->enter(STAGE_MEASURE);
    TRY(executable_write(plan, r->input, r->rows, tokens, err));
    if (r->has_layers)
        TRY(paged_inputs_write(&r->paged, plan, page_table, (size_t)(PAGES - 1) * PAGE_TOKENS,
                               tokens, err));
    *best = INFINITY;
    double spent = 0;
    float first[WIDTH];
    for (int runs = 0; runs < MAX_RUNS && (runs < MIN_RUNS || spent < ENOUGH_SECONDS); runs++) {
        double start = clock_seconds();
        TRY(executable_run(plan, &(symbol_sizes){{tokens}}, err));
        double took = clock_seconds() - start;
        *best = fmin(*best, took);
        spent += took;
        if (r->has_layers) TRY(check_steady(r, plan, !runs, first, err));
    }
    return KEEL_OK;
}

typedef struct {
    double token, prompt; /* seconds */
} timing;

static double whole_request(timing took) {
    return took.prompt + ANSWER_TOKENS * took.token;
}

/* A device whose answer alone takes longer than `to_beat` is spared the prompt. */
static keel_status time_request(const race *r, device *dev, double to_beat, timing *took,
                                keel_error *err) {
    loaded_workload loaded = {0};
    r->enter(STAGE_MEASURE);
    keel_status status = workload_load(&r->work, dev, &loaded, err);
    if (status == KEEL_OK) status = best_time(r, &loaded, 1, &took->token, err);
    if (status == KEEL_OK && ANSWER_TOKENS * took->token <= to_beat)
        status = best_time(r, &loaded, PROMPT_TOKENS, &took->prompt, err);
    workload_unload(&loaded);
    return status;
}

keel_status trial_measure(device *dev, device *cpu, stage_handler *enter, device_speed *speed,
                          keel_error *err) {
    race *r = NEW(race);
    if (!r) return FAIL_MEMORY(err, "the probe's weights");
    r->enter = enter;
    timing on_cpu = {0}, on_device = {0};
    keel_status status = build_race(r, err);
    if (status == KEEL_OK && cpu) status = time_request(r, cpu, INFINITY, &on_cpu, err);
    double to_beat = cpu ? whole_request(on_cpu) : INFINITY;
    if (status == KEEL_OK) status = time_request(r, dev, to_beat, &on_device, err);
    if (status == KEEL_OK)
        *speed = (device_speed){whole_request(on_cpu) / whole_request(on_device),
                                on_device.prompt ? on_device.prompt * on_device.token : INFINITY};
    workload_free(&r->work);
    mem_free(r);
    return status;
}

keel_status trial_generate(device *dev, stage_handler *enter, double *cost, keel_error *err) {
    race *r = NEW(race);
    if (!r) return FAIL_MEMORY(err, "the probe's weights");
    r->enter = enter;
    r->has_layers = true;
    loaded_workload loaded = {0};
    double one = 0, few = 0;
    enter(STAGE_MEASURE);
    keel_status status = build_race(r, err);
    if (status == KEEL_OK) status = workload_load(&r->work, dev, &loaded, err);
    if (status == KEEL_OK) status = best_time(r, &loaded, 1, &one, err);
    if (status == KEEL_OK) status = best_time(r, &loaded, DRAFT_TOKENS, &few, err);
    *cost = one * few;
    workload_unload(&loaded);
    workload_free(&r->work);
    mem_free(r);
    return status;
}
