/* A runner's life: creating, loading, running and freeing it. */
#include "runtime/runner.h"

#include "base/alloc.h"
#include "runtime/network_weights.h"

keel_status runner_create(const gguf_file *file, const char *title, runner **run, keel_error *err) {
    *run = NEW(runner);
    if (!*run) return FAIL_MEMORY(err, title);
    (*run)->net = (network){.file = file, .title = title};
    return KEEL_OK;
}

void runner_free(runner *run) {
    if (!run) return;
    runner_unload(run);
    network_free(&run->net);
    mem_free(run);
}

keel_status runner_finish(runner *run, keel_error *err) {
    TRY(network_finish(&run->net, err));
    run->sizes = run->plan.bounds = run->net.graph->bounds;
    return KEEL_OK;
}

/* All device memory is taken before the slow part, which is loading the weights. */
static keel_status load(runner *run, progress_handler progress, keel_error *err) {
    TRY(placer_place(&run->net, &run->devices, &(offload_options){0}, &run->share, AMPLE_ROOM,
                     &run->on, err));
    if (run->offer.make) run->offer.make(run->offer.user, &run->net, run->on.weights);
    TRY(weights_reserve(run->on.weights, err));
    TRY(states_create_placed(&run->on.weights->where, &run->states, err));
    TRY(executable_reserve(run->on.weights, run->states, &run->plan, &run->exe, err));
    TRY(network_load_weights(&run->net, run->on.weights, progress, err));
    run->sizes = run->net.graph->bounds;
    return executable_compile(run->exe, err);
}

keel_status runner_load(runner *run, progress_handler progress, keel_error *err) {
    if (!run->devices.cpu)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "%s was not placed", run->net.title);
    runner_unload(run);
    keel_status status = load(run, progress, err);
    if (status == KEEL_OK) return status;
    runner_unload(run);
    if (status != KEEL_ERROR_CANCELLED) error_prefix(err, "cannot load %s", run->net.title);
    if (status == KEEL_ERROR_MEMORY)
        error_remedy(err, "free some memory, lower -ngl, or use smaller model files");
    return status;
}

void runner_unload(runner *run) {
    executable_free(run->exe);
    states_free(run->states);
    placed_network_free(&run->on);
    network_forget_computed(&run->net);
    run->exe = NULL;
    run->states = NULL;
}

static keel_status check_loaded(const runner *run, keel_error *err) {
    if (run->exe) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "%s is not loaded", run->net.title);
}

static bool is_within(const symbol_sizes *sizes, const symbol_sizes *bounds) {
    for (size_t i = 0; i < MAX_SYMBOLS; i++)
        if (sizes->of[i] > bounds->of[i]) return false;
    return true;
}

keel_status runner_begin(runner *run, symbol_sizes sizes, keel_error *err) {
    TRY(check_loaded(run, err));
    sizes = graph_with_multiples(run->net.graph, sizes);
    if (!is_within(&sizes, &run->net.graph->bounds))
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "%s was built for fewer rows",
                    run->net.title);
    run->sizes = sizes;
    return KEEL_OK;
}

keel_status runner_write(runner *run, value_id input, const void *from, keel_error *err) {
    TRY(check_loaded(run, err));
    return executable_write(run->exe, input, from, runner_rows(run, input), err);
}

keel_status runner_run(runner *run, keel_error *err) {
    TRY(check_loaded(run, err));
    return executable_run(run->exe, &run->sizes, err);
}

keel_status runner_read(runner *run, value_id output, size_t first_row, size_t rows, void *to,
                        keel_error *err) {
    TRY(check_loaded(run, err));
    TRY(executable_read(run->exe, output, first_row, rows, to, err));
    const graph_value *value = &run->net.graph->values[output];
    if (value->type != TYPE_F32 || type_row_is_finite(TYPE_F32, to, rows * value->cols))
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NUMERIC,
                "check the model files, which may be damaged, or try another device with --device",
                "%s gave a NaN or an infinity, in its %s", run->net.title, value->name);
}

size_t runner_rows(const runner *run, value_id value) {
    return value_rows(&run->net.graph->values[value], &run->sizes);
}
