#include "plan/executable.h"

#include "base/alloc.h"
#include "plan/draft.h"
#include "plan/gpu_pipeline.h"
#include "plan/hot_experts.h"
#include "plan/hot_plan.h"

/* A copy, or all the steps that one device runs before the next copy, device or turn. */
typedef struct {
    size_t first_step, step_count;
    verified_schedule *part; /* NULL for a copy, and where there is only one leg */
    device_program *program;
    uint32_t turn;    /* of the streamed weights that it reads, or zero */
    size_t hot_layer; /* of the cache of experts that does its work, counted from 1; or zero */
} leg;

struct executable {
    const weight_set *weights;
    const placement *where;
    draft planned;
    verified_schedule *verified;
    leg *legs;
    size_t leg_count, leg_capacity;
    size_t sequel_legs; /* the last so many */
    void *staging;      /* copies pass through it */
    pipeline *flow;
    run_handler on_end;
    hot_plan *hot;
    uint32_t loaded_turn;
    bool has_results;
    symbol_sizes last_sizes;
};

static bool has_pipeline(const weight_set *weights, const plan_options *options) {
    return options->pipelined && !weights->streams && !weights->hot &&
           pipeline_suits(&weights->where, options->sequel);
}

keel_status executable_add_bytes(const weight_set *weights, const plan_options *options,
                                 size_t bytes[MAX_PLACES], keel_error *err) {
    draft planned;
    keel_status status = draft_plan(&planned, weights, options, err);
    for (size_t place = 0; place < MAX_PLACES; place++)
        for (int i = 0; i < PLAN_BUFFERS; i++) bytes[place] += planned.wanted[i][place].size;
    const symbol_sizes *bounds = &planned.plan.bounds;
    bytes[HOST] += planned.largest_copy;
    if (has_pipeline(weights, options))
        bytes[HOST] += pipeline_bytes(&weights->where, options->sequel, bounds);
    if (status == KEEL_OK && hot_plan_applies(weights, bounds))
        status = hot_plan_add_bytes(weights, bounds, bytes, err);
    draft_free(&planned);
    return status;
}

static const graph_node *first_node(const executable *exe, size_t step) {
    const schedule *plan = verified_contents(exe->verified);
    return &plan->graph->nodes[plan->steps[step].first_node];
}

static size_t place_of_step(const executable *exe, size_t step) {
    return place_of(exe->where, first_node(exe, step)->result);
}

static uint32_t turn_of_step(const executable *exe, size_t step) {
    uint32_t turn = 0;
    for (size_t i = 0; i < verified_contents(exe->verified)->steps[step].offer.node_count; i++)
        turn = MAX(turn, weight_turn(exe->weights, first_node(exe, step)[i].operands[0]));
    return turn;
}

static keel_status cut_into_legs(executable *exe, symbol_id sequel, keel_error *err) {
    for (size_t s = 0; s < verified_contents(exe->verified)->step_count; s++) {
        const graph_value *result = &exe->where->graph->values[first_node(exe, s)->result];
        bool starts_sequel = sequel && !exe->sequel_legs && result->rows.symbol == sequel;
        uint32_t turn = turn_of_step(exe, s);
        if (starts_sequel || (s && turn && turn != exe->legs[exe->leg_count - 1].turn) ||
            starts_leg(exe->where, verified_contents(exe->verified)->steps[s].first_node)) {
            exe->sequel_legs += starts_sequel || exe->sequel_legs;
            if (!RESERVE(exe->legs, exe->leg_capacity, exe->leg_count + 1))
                return FAIL_MEMORY(err, "planning");
            exe->legs[exe->leg_count++] = (leg){.first_step = s, .turn = turn};
        }
        exe->legs[exe->leg_count - 1].step_count++;
    }
    return KEEL_OK;
}

static keel_status add_hot_plan(executable *exe, keel_error *err) {
    const schedule *plan = verified_contents(exe->verified);
    if (!hot_plan_applies(exe->weights, &plan->bounds)) return KEEL_OK;
    const hot_experts *hot = exe->weights->hot;
    for (size_t i = 0, next = 0; i < exe->leg_count && next < hot->layer_count; i++)
        if (plan->steps[exe->legs[i].first_step].first_node == hot->layers[next].first_node)
            exe->legs[i].hot_layer = ++next;
    return hot_plan_reserve(exe->weights, plan, &exe->hot, err);
}

static keel_status end_run(void *self, const symbol_sizes *sizes, keel_error *err) {
    executable *exe = self;
    exe->has_results = true;
    exe->last_sizes = *sizes;
    return exe->on_end.ended ? exe->on_end.ended(exe->on_end.user, err) : KEEL_OK;
}

static keel_status prepare(executable *exe, const state_set *states, const plan_options *options,
                           keel_error *err) {
    draft *planned = &exe->planned;
    TRY(draft_plan(planned, exe->weights, options, err));
    TRY(draft_allocate(planned, exe->weights, states, err));
    TRY(verify_schedule(&planned->plan, planned->buffers, exe->weights, states, &exe->verified,
                        err));
    bool flows = has_pipeline(exe->weights, options);
    if (flows)
        exe->flow = pipeline_create(exe->where, options->sequel, verified_contents(exe->verified),
                                    (pipeline_exit){.ended = end_run, .user = exe});
    exe->staging = mem_alloc(planned->largest_copy, 1);
    if (!exe->staging || (flows && !exe->flow)) return FAIL_MEMORY(err, "copies between devices");
    TRY(cut_into_legs(exe, options->sequel, err));
    return add_hot_plan(exe, err);
}

static keel_status keep_if_ok(keel_status status, executable **made) {
    if (status == KEEL_OK) return status;
    executable_free(*made);
    *made = NULL;
    return status;
}

keel_status executable_reserve(const weight_set *weights, const state_set *states,
                               const plan_options *options, executable **made, keel_error *err) {
    executable *exe = *made = NEW(executable);
    if (!exe) return FAIL_MEMORY(err, "planning");
    exe->weights = weights;
    exe->where = &weights->where;
    return keep_if_ok(prepare(exe, states, options, err), made);
}

static keel_status compile_leg(executable *exe, leg *each, keel_error *err) {
    if (exe->leg_count > 1) {
        each->part = verified_part(exe->verified, each->first_step, each->step_count);
        if (!each->part) return FAIL_MEMORY(err, "planning");
    }
    size_t place = place_of_step(exe, each->first_step);
    device *dev = exe->where->devices[place];
    device_program *program;
    TRY(placement_blame(
        exe->where, place,
        dev->info.backend->compile(dev, each->part ? each->part : exe->verified, &program, err)));
    each->program = program;
    if (exe->flow && each < exe->legs + exe->leg_count - exe->sequel_legs)
        pipeline_set_program(exe->flow, place, program);
    return KEEL_OK;
}

keel_status executable_compile(executable *exe, keel_error *err) {
    if (exe->weights->stage != WEIGHTS_LOADED)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "a plan needs loaded weights");
    for (size_t i = 0; i < exe->leg_count; i++)
        if (first_node(exe, exe->legs[i].first_step)->op != OP_COPY && !exe->legs[i].hot_layer)
            TRY(compile_leg(exe, &exe->legs[i], err));
    return exe->hot ? hot_plan_compile(exe->hot, err) : KEEL_OK;
}

keel_status executable_create(const weight_set *weights, const state_set *states,
                              const plan_options *options, executable **made, keel_error *err) {
    TRY(executable_reserve(weights, states, options, made, err));
    return keep_if_ok(executable_compile(*made, err), made);
}

void executable_free(executable *exe) {
    if (!exe) return;
    pipeline_free(exe->flow);
    hot_plan_free(exe->hot);
    for (size_t i = 0; i < exe->leg_count; i++) {
        device *dev = exe->where->devices[place_of_step(exe, exe->legs[i].first_step)];
        if (exe->legs[i].program) dev->info.backend->drop(dev, exe->legs[i].program);
        verified_free(exe->legs[i].part);
    }
    mem_free(exe->legs);
    mem_free(exe->staging);
    verified_free(exe->verified);
    draft_free(&exe->planned);
    mem_free(exe);
}

static device_memory rows_of(const executable *exe, value_id root, size_t first, size_t count) {
    const schedule *plan = verified_contents(exe->verified);
    size_t stride = plan->graph->values[root].stride;
    device_memory memory = plan->homes[root].memory;
    return (device_memory){memory.buffer, memory.offset + first * stride, count * stride};
}

static keel_status write_rows(const executable *exe, value_id root, const void *from, size_t count,
                              keel_error *err) {
    device *dev = exe->where->devices[place_of(exe->where, root)];
    return dev->info.backend->write(dev, from, rows_of(exe, root, 0, count), err);
}

static keel_status read_rows(const executable *exe, value_id root, size_t first, size_t count,
                             void *to, keel_error *err) {
    device *dev = exe->where->devices[place_of(exe->where, root)];
    return dev->info.backend->read(dev, rows_of(exe, root, first, count), to, err);
}

/* Refuses rows that an input or output does not have at these sizes. */
static keel_status check_rows(const executable *exe, value_id id, value_role role,
                              const symbol_sizes *sizes, size_t first, size_t count,
                              keel_error *err) {
    const graph *g = exe->where->source;
    if (id < 0 || (size_t)id >= g->value_count || g->values[id].role != role ||
        g->values[id].root != id)
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT, "value %d is not an %s of the graph",
                    id, role == ROLE_INPUT ? "input" : "output");
    const graph_value *value = &g->values[id];
    size_t rows = value_rows(value, sizes);
    if (first > rows || count > rows - first)
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT,
                    "%s has %zu rows, so not %zu from row %zu", value->name, rows, count, first);
    return KEEL_OK;
}

keel_status executable_write(executable *exe, value_id input, const void *from, size_t rows,
                             keel_error *err) {
    const placement *where = exe->where;
    TRY(check_rows(exe, input, ROLE_INPUT, &exe->planned.plan.bounds, 0, rows, err));
    if (exe->flow) {
        pipeline_write(exe->flow, input, from, rows);
        return KEEL_OK;
    }
    for (size_t i = where->source->value_count; i < where->graph->value_count; i++)
        if (where->sites[i].origin == input) TRY(write_rows(exe, (value_id)i, from, rows, err));
    return write_rows(exe, input, from, rows, err);
}

static keel_status load_turn(executable *exe, uint32_t turn, keel_error *err) {
    if (turn <= exe->loaded_turn) return KEEL_OK;
    exe->loaded_turn = turn;
    return weights_load_turn(exe->weights, turn, err);
}

/* While a leg runs, the next turn before leg `end` is loaded. */
static keel_status wait_for_leg(executable *exe, const leg *each, const leg *end, keel_error *err) {
    device *dev = exe->where->devices[place_of_step(exe, each->first_step)];
    const leg *next = exe->weights->streams ? each + 1 : end;
    while (next < end && !next->turn) next++;
    keel_status loaded = next < end ? load_turn(exe, next->turn, err) : KEEL_OK;
    keel_status waited = dev->info.backend->wait(dev, loaded == KEEL_OK ? err : &(keel_error){0});
    return loaded == KEEL_OK ? waited : loaded;
}

static keel_status run_leg(executable *exe, const leg *each, const leg *end,
                           const symbol_sizes *sizes, keel_error *err) {
    if (each->hot_layer) return hot_plan_run(exe->hot, each->hot_layer - 1, sizes, err);
    const graph_node *node = first_node(exe, each->first_step);
    if (node->op == OP_COPY) {
        size_t rows = value_rows(&exe->where->graph->values[node->result], sizes);
        if (!rows) return KEEL_OK;
        TRY(read_rows(exe, node->operands[0], 0, rows, exe->staging, err));
        return write_rows(exe, node->result, exe->staging, rows, err);
    }
    device *dev = exe->where->devices[place_of_step(exe, each->first_step)];
    TRY(load_turn(exe, each->turn, err));
    TRY(dev->info.backend->submit(dev, each->program, sizes, err));
    return wait_for_leg(exe, each, end, err);
}

static keel_status begin_run(executable *exe, const symbol_sizes *sizes, keel_error *err) {
    const schedule *plan = verified_contents(exe->verified);
    exe->has_results = false;
    exe->last_sizes = graph_with_multiples(plan->graph, *sizes);
    return check_symbol_sizes(plan->graph, &exe->last_sizes, &plan->bounds, err);
}

static keel_status run_legs(executable *exe, size_t first, size_t end, const symbol_sizes *sizes,
                            keel_error *err) {
    TRY(begin_run(exe, sizes, err));
    exe->loaded_turn = 0;
    for (size_t i = first; i < end; i++)
        TRY(run_leg(exe, &exe->legs[i], &exe->legs[end], &exe->last_sizes, err));
    exe->has_results = true;
    return KEEL_OK;
}

keel_status executable_run(executable *exe, const symbol_sizes *sizes, keel_error *err) {
    if (!exe->flow) return run_legs(exe, 0, exe->leg_count - exe->sequel_legs, sizes, err);
    TRY(executable_start(exe, sizes, err));
    return executable_finish(exe, err);
}

void executable_on_end(executable *exe, run_handler handler) {
    exe->on_end = handler;
}

bool executable_is_pipelined(const executable *exe) {
    return exe->flow != NULL;
}

keel_status executable_start(executable *exe, const symbol_sizes *sizes, keel_error *err) {
    TRY(begin_run(exe, sizes, err));
    keel_status status = pipeline_start(exe->flow, exe->last_sizes, err);
    exe->has_results = false;
    return status;
}

keel_status executable_finish(executable *exe, keel_error *err) {
    keel_status status = pipeline_finish(exe->flow, err);
    if (status != KEEL_OK) exe->has_results = false;
    return status;
}

/* Each leg that was submitted is waited for, even if a later one fails. */
static keel_status run_together(executable *exe, const size_t *legs, size_t count,
                                keel_error *err) {
    if (!count) return KEEL_OK;
    const leg *first = &exe->legs[*legs];
    device *dev = exe->where->devices[place_of_step(exe, first->first_step)];
    TRY(dev->info.backend->submit(dev, first->program, &exe->last_sizes, err));
    keel_status rest = run_together(exe, legs + 1, count - 1, err);
    keel_status waited = dev->info.backend->wait(dev, rest == KEEL_OK ? err : &(keel_error){0});
    return rest == KEEL_OK ? waited : rest;
}

keel_status executable_run_together(executable *exe, const size_t *legs, size_t count,
                                    const symbol_sizes *sizes, keel_error *err) {
    TRY(begin_run(exe, sizes, err));
    TRY(run_together(exe, legs, count, err));
    exe->has_results = true;
    return KEEL_OK;
}

keel_status executable_run_sequel(executable *exe, const symbol_sizes *sizes, keel_error *err) {
    if (exe->flow) TRY(pipeline_flush(exe->flow, err));
    return run_legs(exe, exe->leg_count - exe->sequel_legs, exe->leg_count, sizes, err);
}

keel_status executable_read(executable *exe, value_id output, size_t first_row, size_t rows,
                            void *to, keel_error *err) {
    if (!exe->has_results)
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT,
                    "there are no results, since no run has just ended well");
    TRY(check_rows(exe, output, ROLE_OUTPUT, &exe->last_sizes, first_row, rows, err));
    return read_rows(exe, output, first_row, rows, to, err);
}
