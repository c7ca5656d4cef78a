#include "plan/draft.h"

#include <string.h>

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

static void place_ports(draft *d) {
    schedule *plan = &d->plan;
    for (value_id id = 0; (size_t)id < plan->graph->value_count; id++) {
        const graph_value *value = &plan->graph->values[id];
        if (value->root != id || (value->role != ROLE_INPUT && value->role != ROLE_OUTPUT))
            continue;
        device_buffer *ports = &d->wanted[BUFFER_PORTS][place_of(d->where, id)];
        size_t size = value_rows(value, &plan->bounds) * value->stride;
        plan->homes[id].memory = (device_memory){ports, ports->size, size};
        ports->size += round_up(size, MEMORY_ALIGNMENT);
    }
}

keel_status draft_plan(draft *d, const weight_set *weights, const plan_options *options,
                       keel_error *err) {
    const graph *g = weights->where.graph;
    *d = (draft){.where = &weights->where,
                 .plan = {.graph = g, .bounds = graph_with_multiples(g, options->bounds)}};
    TRY(check_symbol_sizes(g, &d->plan.bounds, &g->bounds, err));
    d->plan.steps = NEW_ARRAY(schedule_step, g->node_count);
    d->plan.homes = NEW_ARRAY(value_home, g->value_count);
    if (!d->plan.steps || !d->plan.homes) return FAIL_MEMORY(err, "planning");
    TRY(fuse_steps(&d->plan, weights, options->no_fusion ? 1 : MAX_STEP_NODES, err));
    place_ports(d);
    for (size_t place = 0; place < MAX_PLACES; place++)
        if (d->where->devices[place])
            TRY(plan_arena(&d->plan, d->where, place, !options->no_reuse,
                           &d->wanted[BUFFER_ARENA][place], err));
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++)
        if (node->op == OP_COPY)
            d->largest_copy = MAX(d->largest_copy, d->plan.homes[node->result].memory.size);
    return KEEL_OK;
}

static void bind(const draft *d, size_t place, device_memory *memory) {
    for (int i = 0; i < PLAN_BUFFERS; i++)
        if (memory->buffer == &d->wanted[i][place]) memory->buffer = d->buffers[i].on[place];
}

keel_status draft_allocate(draft *d, const weight_set *weights, const state_set *states,
                           keel_error *err) {
    schedule *plan = &d->plan;
    if (weights->stage == WEIGHTS_COUNTED || states->where.graph != plan->graph ||
        memcmp(states->where.devices, d->where->devices, sizeof d->where->devices) != 0)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "a plan needs loaded weights, and states of the same graph and device");
    for (int i = 0; i < PLAN_BUFFERS; i++) {
        size_t sizes[MAX_PLACES];
        for (size_t place = 0; place < MAX_PLACES; place++) sizes[place] = d->wanted[i][place].size;
        TRY(buffers_allocate(d->where, sizes, &d->buffers[i], err));
    }
    for (schedule_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        bind(d, place_of_node(d->where, step->first_node), &step->scratch);
    for (value_id id = 0; (size_t)id < plan->graph->value_count; id++) {
        const graph_value *value = &plan->graph->values[id];
        value_home *home = &plan->homes[id];
        bind(d, place_of(d->where, id), &home->memory);
        if (value->role == ROLE_STATE) home->memory = states->memory[id];
        if (value->role == ROLE_WEIGHT && value->readers)
            *home = (value_home){weight_memory(weights, id), weights->layouts[id]};
    }
    return KEEL_OK;
}

void draft_free(draft *d) {
    for (int i = 0; i < PLAN_BUFFERS; i++) buffers_release(d->where, &d->buffers[i]);
    mem_free(d->plan.steps);
    mem_free(d->plan.homes);
    *d = (draft){0};
}
