#include "plan/executable.h"

#include "base/alloc.h"
#include "plan/draft.h"
#include "plan/verify.h"

struct executable {
    draft planned;
    verified_schedule *verified;
    device_program *program;
    bool has_results;
    symbol_sizes last_sizes;
};

keel_status executable_bytes(const weight_set *weights, const plan_options *options, size_t *bytes,
                             keel_error *err) {
    draft planned;
    keel_status status = draft_plan(&planned, weights, options, err);
    *bytes = 0;
    for (int i = 0; i < DRAFT_BUFFERS; i++) *bytes += planned.wanted[i].size;
    draft_free(&planned);
    return status;
}

static keel_status prepare(executable *exe, const weight_set *weights, const state_set *states,
                           const plan_options *options, keel_error *err) {
    TRY(draft_plan(&exe->planned, weights, options, err));
    TRY(draft_allocate(&exe->planned, weights, states, err));
    TRY(verify_schedule(&exe->planned.plan, weights, states, &exe->verified, err));
    device_program *program;
    TRY(weights->dev->info.backend->compile(weights->dev, exe->verified, &program, err));
    exe->program = program;
    return KEEL_OK;
}

keel_status executable_create(const weight_set *weights, const state_set *states,
                              const plan_options *options, executable **made, keel_error *err) {
    *made = NULL;
    executable *exe = NEW(executable);
    if (!exe) return FAIL_MEMORY(err, "planning");
    keel_status status = prepare(exe, weights, states, options, err);
    if (status == KEEL_OK)
        *made = exe;
    else
        executable_free(exe);
    return status;
}

void executable_free(executable *exe) {
    if (!exe) return;
    device *dev = exe->planned.dev;
    if (exe->program) dev->info.backend->drop(dev, exe->program);
    verified_free(exe->verified);
    draft_free(&exe->planned);
    mem_free(exe);
}

/* The memory of some rows of an input or output, which has as many as `sizes` gives it. */
static keel_status find_rows(const executable *exe, value_id id, value_role role,
                             const symbol_sizes *sizes, size_t first, size_t count,
                             device_memory *memory, keel_error *err) {
    const schedule *plan = verified_contents(exe->verified);
    const graph *g = plan->graph;
    if (id < 0 || (size_t)id >= g->value_count || g->values[id].role != role ||
        g->values[id].root != id)
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT, "value %d is not an %s of the graph",
                    id, role == ROLE_INPUT ? "input" : "output");
    const graph_value *value = &g->values[id];
    size_t rows = value_rows(value, sizes);
    if (first > rows || count > rows - first)
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT,
                    "%s has %zu rows, so not %zu from row %zu", value->name, rows, count, first);
    *memory = plan->homes[id].memory;
    memory->offset += first * value->stride;
    memory->size = count * value->stride;
    return KEEL_OK;
}

keel_status executable_write(executable *exe, value_id input, const void *from, size_t rows,
                             keel_error *err) {
    device_memory to;
    TRY(find_rows(exe, input, ROLE_INPUT, &exe->planned.plan.bounds, 0, rows, &to, err));
    device *dev = exe->planned.dev;
    return dev->info.backend->write(dev, from, to, err);
}

keel_status executable_run(executable *exe, const symbol_sizes *sizes, keel_error *err) {
    const schedule *plan = verified_contents(exe->verified);
    device *dev = exe->planned.dev;
    exe->has_results = false;
    TRY(check_symbol_sizes(plan->graph, sizes, &plan->bounds, err));
    TRY(dev->info.backend->submit(dev, exe->program, sizes, err));
    TRY(dev->info.backend->wait(dev, err));
    exe->has_results = true;
    exe->last_sizes = *sizes;
    return KEEL_OK;
}

keel_status executable_read(executable *exe, value_id output, size_t first_row, size_t rows,
                            void *to, keel_error *err) {
    if (!exe->has_results)
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT,
                    "there are no results, since no run has just ended well");
    device_memory from;
    TRY(find_rows(exe, output, ROLE_OUTPUT, &exe->last_sizes, first_row, rows, &from, err));
    device *dev = exe->planned.dev;
    return dev->info.backend->read(dev, from, to, err);
}
