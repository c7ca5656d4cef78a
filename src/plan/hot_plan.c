#include "plan/hot_plan.h"

#include "base/alloc.h"
#include "plan/hot_experts.h"
#include "plan/verify_hot.h"

/* A larger step uses most of the experts, and is better served by the CPU's tiles or by streaming.
 */
enum { MOST_TOKENS = 16 };

struct hot_plan {
    hot_experts *hot;
    const schedule *outer;
    device *host;
    state_set *no_states;
    executable *sides;
    size_t most_hits;
    float *x, *shares; /* of the step; the sums replace x */
    int32_t *ids;
    /* By row, of which the hits come first. The results replace x in `rows`. */
    float *rows;
    int32_t *slots, *experts;
    size_t *row_of_use;
};

/* The most of any layer. */
typedef struct {
    size_t tokens, uses, width;
} extent;

static extent extent_of(const weight_set *resident, const symbol_sizes *bounds) {
    const graph *g = resident->where.graph;
    extent most = {0};
    for (size_t i = 0; i < resident->hot->layer_count; i++) {
        const hot_layer *layer = &resident->hot->layers[i];
        const graph_value *ids = &g->values[layer->ids];
        most.tokens = MAX(most.tokens, value_rows(ids, bounds));
        most.uses = MAX(most.uses, value_rows(ids, bounds) * ids->cols);
        most.width = MAX(most.width, g->values[layer->x].cols);
    }
    return most;
}

bool hot_plan_applies(const weight_set *resident, const symbol_sizes *bounds) {
    return resident->hot && extent_of(resident, bounds).tokens <= MOST_TOKENS;
}

static plan_options options_for(const hot_experts *hot, extent most) {
    return (plan_options){
        .bounds.of = {[HITS] = MIN(most.uses, hot->source->bounds.of[HITS]), [MISSES] = most.uses}};
}

keel_status hot_plan_add_bytes(const weight_set *resident, const symbol_sizes *bounds,
                               size_t bytes[MAX_PLACES], keel_error *err) {
    extent most = extent_of(resident, bounds);
    plan_options options = options_for(resident->hot, most);
    bytes[HOST] += (most.tokens + most.uses) * most.width * sizeof(float);
    return executable_add_bytes(resident->hot->weights, &options, bytes, err);
}

keel_status hot_plan_reserve(const weight_set *resident, const schedule *outer, hot_plan **made,
                             keel_error *err) {
    extent most = extent_of(resident, &outer->bounds);
    plan_options options = options_for(resident->hot, most);
    hot_plan *p = *made = NEW(hot_plan);
    if (!p) return FAIL_MEMORY(err, "the cache of experts");
    *p = (hot_plan){.hot = resident->hot,
                    .outer = outer,
                    .host = resident->where.devices[HOST],
                    .most_hits = options.bounds.of[HITS],
                    .x = NEW_ARRAY(float, most.tokens *most.width),
                    .shares = NEW_ARRAY(float, most.uses),
                    .ids = NEW_ARRAY(int32_t, most.uses),
                    .rows = NEW_ARRAY(float, most.uses *most.width),
                    .slots = NEW_ARRAY(int32_t, most.uses),
                    .experts = NEW_ARRAY(int32_t, most.uses),
                    .row_of_use = NEW_ARRAY(size_t, most.uses)};
    if (!p->x || !p->shares || !p->ids || !p->rows || !p->slots || !p->experts || !p->row_of_use)
        return FAIL_MEMORY(err, "the cache of experts");
    TRY(verify_hot(resident, err));
    TRY(states_create_placed(&p->hot->weights->where, &p->no_states, err));
    return executable_reserve(p->hot->weights, p->no_states, &options, &p->sides, err);
}

keel_status hot_plan_compile(hot_plan *plan, keel_error *err) {
    return executable_compile(plan->sides, err);
}

void hot_plan_free(hot_plan *plan) {
    if (!plan) return;
    executable_free(plan->sides);
    states_free(plan->no_states);
    mem_free(plan->x);
    mem_free(plan->shares);
    mem_free(plan->ids);
    mem_free(plan->rows);
    mem_free(plan->slots);
    mem_free(plan->experts);
    mem_free(plan->row_of_use);
    mem_free(plan);
}

/* One layer in one step. */
typedef struct {
    hot_layer *layer;
    size_t tokens, choices, width;
    symbol_sizes rows; /* of each side */
} layer_run;

static device_memory outer_rows(const hot_plan *p, value_id id, size_t tokens) {
    device_memory memory = p->outer->homes[id].memory;
    memory.size = tokens * p->outer->graph->values[id].stride;
    return memory;
}

/* Gives each use a row: the hits from the first on, and the misses from the last back. */
static keel_status sort_uses(hot_plan *p, layer_run *run, keel_error *err) {
    const hot_slots *slots = &run->layer->slots;
    size_t uses = run->tokens * run->choices, *counts = run->rows.of;
    for (size_t use = 0; use < uses; use++) {
        int32_t expert = p->ids[use];
        if ((size_t)expert >= slots->experts)
            return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT,
                        "%s met an index that is out of range", op_name(OP_EXPERT_MATMUL));
        int32_t slot = counts[HITS] < p->most_hits ? hot_slot_of(slots, expert) : NO_SLOT;
        size_t row = p->row_of_use[use] =
            slot == NO_SLOT ? uses - ++counts[MISSES] : counts[HITS]++;
        p->slots[row] = slot == NO_SLOT ? expert : slot;
        p->experts[row] = expert;
        memcpy(p->rows + row * run->width, p->x + use / run->choices * run->width,
               run->width * sizeof *p->x);
    }
    return KEEL_OK;
}

static keel_status run_sides(hot_plan *p, const layer_run *run, keel_error *err) {
    const size_t *counts = run->rows.of, starts[SIDES] = {[MISSES] = counts[HITS]};
    size_t legs[SIDES], leg_count = 0;
    for (size_t i = 0; i < SIDES; i++) {
        const hot_side *side = &run->layer->sides[i];
        if (!counts[i]) continue;
        TRY(executable_write(p->sides, side->x, p->rows + starts[i] * run->width, counts[i], err));
        TRY(executable_write(p->sides, side->slots, p->slots + starts[i], counts[i], err));
        if (side->experts != NO_VALUE)
            TRY(executable_write(p->sides, side->experts, p->experts + starts[i], counts[i], err));
        legs[leg_count++] = SIDES * (size_t)(run->layer - p->hot->layers) + i;
    }
    TRY(executable_run_together(p->sides, legs, leg_count, &run->rows, err));
    for (size_t i = 0; i < SIDES; i++)
        if (counts[i])
            TRY(executable_read(p->sides, run->layer->sides[i].y, 0, counts[i],
                                p->rows + starts[i] * run->width, err));
    return KEEL_OK;
}

/* Inlined with a fixed count, so that it vectorizes. */
static inline __attribute__((always_inline)) void
sum_columns(const hot_plan *p, const layer_run *run, size_t token, size_t first, size_t count) {
    double sums[16] = {0};
    for (size_t use = token * run->choices; use < (token + 1) * run->choices; use++) {
        const float *y = p->rows + p->row_of_use[use] * run->width + first;
        for (size_t i = 0; i < count; i++) sums[i] += (double)p->shares[use] * y[i];
    }
    for (size_t i = 0; i < count; i++) p->x[token * run->width + first + i] = (float)sums[i];
}

static void sum_uses(const hot_plan *p, const layer_run *run) {
    size_t rest = run->width % 16, whole = run->width - rest;
    for (size_t token = 0; token < run->tokens; token++) {
        for (size_t first = 0; first < whole; first += 16) sum_columns(p, run, token, first, 16);
        sum_columns(p, run, token, whole, rest);
    }
}

keel_status hot_plan_run(hot_plan *p, size_t index, const symbol_sizes *sizes, keel_error *err) {
    const graph *g = p->outer->graph;
    const backend *host = p->host->info.backend;
    hot_layer *layer = &p->hot->layers[index];
    const graph_node *sum = &g->nodes[layer->first_node + layer->node_count - 1];
    layer_run run = {.layer = layer,
                     .tokens = value_rows(&g->values[layer->x], sizes),
                     .choices = g->values[layer->ids].cols,
                     .width = g->values[layer->x].cols};
    if (!run.tokens) return KEEL_OK;
    TRY(host->read(p->host, outer_rows(p, layer->x, run.tokens), p->x, err));
    TRY(host->read(p->host, outer_rows(p, layer->ids, run.tokens), p->ids, err));
    TRY(host->read(p->host, outer_rows(p, sum->operands[1], run.tokens), p->shares, err));
    TRY(sort_uses(p, &run, err));
    TRY(run_sides(p, &run, err));
    sum_uses(p, &run);
    TRY(host->write(p->host, p->x, outer_rows(p, sum->result, run.tokens), err));

    hot_slots_count(&layer->slots, p->ids, run.tokens, run.choices);
    p->hot->hits += run.rows.of[HITS];
    p->hot->uses += run.tokens * run.choices;
    p->hot->credit += run.tokens * run.choices;
    return hot_refill(p->hot, layer, err);
}
