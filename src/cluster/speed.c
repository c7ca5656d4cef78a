#include "cluster/speed.h"

#include "base/alloc.h"
#include "graph/builder.h"
#include "os/clock.h"
#include "plan/executable.h"

/* A GPU needs more work, or its launch is all that is timed. */
enum { SIDE = 4096, TOKENS = 8, CPU_MATRICES = 4, GPU_MATRICES = 24, LEAST_RUNS = 3 };

/* The best of many short runs is little changed by other work on the machine. */
static const double TRIAL_SECONDS = 0.25;

typedef struct {
    graph *g;
    void *zeros;
    weight_set *weights;
    state_set *states;
    executable *exe;
} trial;

static keel_status prepare(trial *t, device *dev, size_t matrices, size_t bytes, keel_error *err) {
    if (!(t->zeros = mem_alloc(bytes, 1))) return FAIL_MEMORY(err, "timing a device");
    builder b = {0};
    value_id x = build_input(&b, "x", TYPE_F32, build_symbol(&b, TOKENS), SIDE);
    for (size_t i = 0; i < matrices; i++)
        x = build_matmul(&b, build_weight(&b, "zeros", 0, TYPE_Q4_K, 1, SIDE, SIDE), x);
    build_output(&b, "y", x);
    TRY(builder_finish(&b, &t->g, err));
    const void *data = t->zeros;
    weight_source source = {.name = "zeros",
                            .type = TYPE_Q4_K,
                            .matrices = 1,
                            .rows = SIDE,
                            .cols = SIDE,
                            .data = &data};
    TRY(weights_create(dev, t->g, false, &t->weights, err));
    TRY(weights_load(t->weights, &source, (progress_handler){0}, err));
    TRY(states_create(dev, t->g, &t->states, err));
    return executable_create(t->weights, t->states, &(plan_options){.bounds = t->g->bounds},
                             &t->exe, err);
}

keel_status measure_speed(device *dev, double *speed, keel_error *err) {
    size_t bytes = SIDE * type_row_bytes(TYPE_Q4_K, SIDE);
    size_t matrices = dev->info.kind == DEVICE_CPU ? CPU_MATRICES : GPU_MATRICES;
    matrices = MAX(MIN(matrices, dev->info.free_bytes / 2 / bytes), 1);
    trial t = {0};
    keel_status status = prepare(&t, dev, matrices, bytes, err);
    *speed = 0;
    double end = clock_seconds() + TRIAL_SECONDS;
    for (int i = 0; status == KEEL_OK && (i < LEAST_RUNS || clock_seconds() < end); i++) {
        double start = clock_seconds();
        status = executable_run(t.exe, &t.g->bounds, err);
        double seconds = clock_seconds() - start;
        *speed = MAX(*speed, (double)(matrices * bytes) / seconds);
    }
    executable_free(t.exe);
    states_free(t.states);
    weights_free(t.weights);
    graph_free(t.g);
    mem_free(t.zeros);
    return status;
}
