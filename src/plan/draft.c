#include "plan/draft.h"

#include "base/alloc.h"
#include "plan/arena.h"
#include "plan/fuse.h"

keel_status check_symbol_sizes(const graph *g, const symbol_sizes *sizes,
                               const symbol_sizes *bounds, keel_error *err) {
    for (size_t i = 0; i < g->symbol_count; i++)
        if (sizes->of[i] > bounds->of[i])
            return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT,
                        "size %zu of symbol %zu is above its bound of %zu", sizes->of[i], i,
                        bounds->of[i]);
    return KEEL_OK;
}

static void place_ports(schedule *plan, device_buffer *ports) {
    for (size_t i = 0; i < plan->graph->value_count; i++) {
        const graph_value *value = &plan->graph->values[i];
        if ((size_t)value->root != i || (value->role != ROLE_INPUT && value->role != ROLE_OUTPUT))
            continue;
        size_t size = value_rows(value, &plan->bounds) * value->stride;
        plan->homes[i].memory = (device_memory){ports, ports->size, size};
        ports->size += round_up(size, MEMORY_ALIGNMENT);
    }
}

keel_status draft_plan(draft *d, const weight_set *weights, const plan_options *options,
                       keel_error *err) {
    const graph *g = weights->graph;
    *d = (draft){.dev = weights->dev, .plan = {.graph = g, .bounds = options->bounds}};
    TRY(check_symbol_sizes(g, &options->bounds, &g->bounds, err));
    d->plan.steps = NEW_ARRAY(schedule_step, g->node_count);
    d->plan.homes = NEW_ARRAY(value_home, g->value_count);
    if (!d->plan.steps || !d->plan.homes) return FAIL_MEMORY(err, "planning");
    TRY(fuse_steps(&d->plan, weights, options->no_fusion ? 1 : MAX_STEP_NODES, err));
    place_ports(&d->plan, &d->wanted[BUFFER_PORTS]);
    return plan_arena(&d->plan, !options->no_reuse, &d->wanted[BUFFER_ARENA], err);
}

static void bind(const draft *d, device_memory *memory) {
    if (memory->buffer) memory->buffer = d->buffers[memory->buffer - d->wanted];
}

keel_status draft_allocate(draft *d, const weight_set *weights, const state_set *states,
                           keel_error *err) {
    schedule *plan = &d->plan;
    if (!weights->buffer || states->graph != plan->graph || states->dev != d->dev)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "a plan needs loaded weights, and states of the same graph and device");
    for (int i = 0; i < DRAFT_BUFFERS; i++)
        TRY(d->dev->info.backend->allocate(d->dev, d->wanted[i].size, &d->buffers[i], err));
    for (size_t i = 0; i < plan->step_count; i++) bind(d, &plan->steps[i].scratch);
    for (size_t i = 0; i < plan->graph->value_count; i++) {
        const graph_value *value = &plan->graph->values[i];
        value_home *home = &plan->homes[i];
        bind(d, &home->memory);
        if (value->role == ROLE_STATE) home->memory = states->memory[i];
        if (value->role == ROLE_WEIGHT && value->readers) {
            home->layout = weights->layouts[i];
            home->memory =
                (device_memory){weights->buffer, weights->offsets[i], home->layout.bytes};
        }
    }
    return KEEL_OK;
}

void draft_free(draft *d) {
    for (int i = 0; i < DRAFT_BUFFERS; i++)
        if (d->buffers[i]) d->dev->info.backend->release(d->dev, d->buffers[i]);
    mem_free(d->plan.steps);
    mem_free(d->plan.homes);
    *d = (draft){0};
}
