#include "support/hostile_backend.h"

#include <stdio.h>
#include <string.h>

#include "backend/host.h"
#include "backend/reference/ops.h"
#include "backend/reference/reference.h"
#include "base/alloc.h"
#include "base/random.h"
#include "support/devices.h"

typedef struct {
    const schedule *given;
    schedule plan; /* the same, with homes for the hidden results */
    device_buffer *hidden;
    int32_t *reads_left; /* by value */
    size_t *order;       /* of the steps */
    rng random;
} hostile_program;

static int32_t reads_among(const graph *g, size_t first, size_t count, value_id root) {
    int32_t reads = 0;
    for (const graph_node *node = g->nodes + first; node < g->nodes + first + count; node++)
        for (int j = 0; j < node->operand_count; j++)
            reads += g->values[node->operands[j]].root == root;
    return reads;
}

static step_offer query_step(device *dev, const graph *g, const weight_layout *layouts,
                             const symbol_sizes *bounds, size_t first, size_t node_limit) {
    rng random = {first * 1000003 + g->value_count};
    size_t count = rng_below(&random, 2) ? 1 : 1 + rng_below(&random, (uint32_t)MIN(node_limit, 6));
    step_offer offer = {.node_count = count, .scratch_bytes = rng_below(&random, 2) ? 0 : 200};
    for (size_t i = 0; i < count; i++) {
        step_offer alone = reference_backend.query_step(dev, g, layouts, bounds, first + i, 1);
        offer.scratch_bytes = MAX(offer.scratch_bytes, alone.scratch_bytes);
        offer.overwritable = alone.overwritable;
        value_id result = g->nodes[first + i].result;
        if (g->values[result].role == ROLE_TEMPORARY && rng_below(&random, 3) &&
            reads_among(g, first, count, result) == g->values[result].readers)
            offer.hidden_results |= 1u << i;
    }
    if (offer.overwritable != NO_VALUE &&
        reads_among(g, first, count - 1, g->values[offer.overwritable].root))
        offer.overwritable = NO_VALUE;
    return offer;
}

static void drop(device *dev, device_program *program) {
    hostile_program *p = (hostile_program *)program;
    host_release(dev, p->hidden);
    mem_free(p->plan.homes);
    mem_free(p->reads_left);
    mem_free(p->order);
    mem_free(p);
}

/* Returns the bytes that the hidden results take. */
static size_t house_hidden(hostile_program *p) {
    const graph *g = p->plan.graph;
    size_t used = 0;
    for (size_t i = 0; i < g->value_count; i++) {
        const graph_value *value = &g->values[i];
        p->plan.homes[i] = p->given->homes[i];
        if (value->role != ROLE_TEMPORARY || (size_t)value->root != i ||
            p->plan.homes[i].memory.buffer)
            continue;
        size_t size = value_rows(value, &p->plan.bounds) * value->stride;
        p->plan.homes[i].memory = (device_memory){p->hidden, used, size};
        used += size;
    }
    return used;
}

static keel_status compile(device *dev, const verified_schedule *verified, device_program **program,
                           keel_error *err) {
    const schedule *given = verified_contents(verified);
    hostile_program *p = NEW(hostile_program);
    if (!p) return FAIL_MEMORY(err, "a program");
    *p = (hostile_program){.given = given, .plan = *given, .random = {given->step_count}};
    p->plan.homes = NEW_ARRAY(value_home, given->graph->value_count);
    p->reads_left = NEW_ARRAY(int32_t, given->graph->value_count);
    p->order = NEW_ARRAY(size_t, given->step_count);
    if (!p->plan.homes || !p->reads_left || !p->order ||
        host_allocate(dev, house_hidden(p), &p->hidden, err) != KEEL_OK) {
        drop(dev, (device_program *)p);
        return FAIL_MEMORY(err, "a program");
    }
    house_hidden(p);
    *program = (device_program *)p;
    return KEEL_OK;
}

/* As floats these bytes are NaN, and as ids they are out of range. */
static void poison(device_memory memory) {
    if (memory.buffer) memset(host_address(memory), 0xff, memory.size);
}

static bool is_in_place(const schedule *plan, const schedule_step *step) {
    value_id result = plan->graph->nodes[step->first_node + step->offer.node_count - 1].result;
    return step->offer.overwritable != NO_VALUE &&
           host_value_address(plan, step->offer.overwritable) == host_value_address(plan, result);
}

/* What a step does to others if it starts early. */
static void poison_writes(const schedule *plan, const schedule_step *step) {
    poison(step->scratch);
    for (size_t i = 0; i < step->offer.node_count - is_in_place(plan, step); i++) {
        value_id result = plan->graph->nodes[step->first_node + i].result;
        if (plan->graph->values[result].role != ROLE_STATE) poison(plan->homes[result].memory);
    }
}

static keel_status run_step(hostile_program *p, const schedule_step *step,
                            const symbol_sizes *sizes, keel_error *err) {
    const graph *g = p->plan.graph;
    value_id covered = is_in_place(&p->plan, step) ? step->offer.overwritable : NO_VALUE;
    for (size_t i = step->first_node; i < step->first_node + step->offer.node_count; i++) {
        TRY(reference_run_node(&p->plan, i, step->scratch, sizes, err));
        poison(step->scratch);
        for (int j = 0; j < g->nodes[i].operand_count; j++) {
            value_id root = g->values[g->nodes[i].operands[j]].root;
            if (--p->reads_left[root] == 0 && g->values[root].role == ROLE_TEMPORARY &&
                root != covered)
                poison(p->plan.homes[root].memory);
        }
    }
    return KEEL_OK;
}

/* A part of a schedule may start with temporaries that are live. */
static bool is_whole(const schedule *plan) {
    const schedule_step *last = &plan->steps[plan->step_count - 1];
    return plan->steps[0].first_node == 0 &&
           last->first_node + last->offer.node_count == plan->graph->node_count;
}

static keel_status submit(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err) {
    (void)dev;
    hostile_program *p = (hostile_program *)program;
    const schedule *plan = &p->plan;
    for (size_t i = 0; i < plan->graph->value_count; i++) {
        p->reads_left[i] = plan->graph->values[i].readers;
        if (plan->graph->values[i].role == ROLE_TEMPORARY && is_whole(plan))
            poison(plan->homes[i].memory);
    }
    for (size_t next = 0, count; next < plan->step_count;) {
        for (count = 0; next < plan->step_count && (!count || !plan->steps[next].barrier); next++) {
            size_t place = rng_below(&p->random, (uint32_t)count + 1);
            p->order[count++] = p->order[place];
            p->order[place] = next;
            poison_writes(plan, &plan->steps[next]);
        }
        for (size_t i = 0; i < count; i++) TRY(run_step(p, &plan->steps[p->order[i]], sizes, err));
    }
    return KEEL_OK;
}

device *open_hostile_device(void) {
    static backend hostile;
    hostile = reference_backend;
    hostile.query_step = query_step;
    hostile.compile = compile;
    hostile.drop = drop;
    hostile.submit = submit;
    device *dev = open_device(&reference_backend, (device_options){0});
    dev->info.backend = &hostile;
    snprintf(dev->info.description, sizeof dev->info.description, "the hostile back end");
    return dev;
}
