#include "plan/gpu_pipeline.h"

#include "base/alloc.h"

typedef struct {
    size_t place;
    device_program *program;
    bool has_run, is_busy; /* it has a run until that enters the next stage */
    size_t run;            /* counted from zero */
    symbol_sizes sizes;
} stage;

/* An input or a copy's result, on its way to one stage. Run n has place n % depth. */
typedef struct {
    value_id from, to; /* `from` is NO_VALUE for an input */
    size_t depth, bytes;
    uint8_t *waiting;
    size_t rows[MAX_PLACES + 1];
} parcel;

struct pipeline {
    const placement *where;
    const schedule *plan;
    pipeline_exit at_exit;
    stage stages[MAX_PLACES];
    size_t stage_count, next_run;
    parcel *parcels;
    size_t parcel_count, parcel_capacity;
};

typedef struct {
    size_t of[MAX_PLACES]; /* counted from 1; zero for none */
    size_t count;          /* zero if a device has two legs */
    size_t nodes;          /* before the sequel */
} stage_numbers;

static stage_numbers number_stages(const placement *where, symbol_id sequel) {
    const graph *g = where->graph;
    stage_numbers made = {0};
    for (; made.nodes < g->node_count; made.nodes++) {
        const graph_node *node = &g->nodes[made.nodes];
        if (sequel && g->values[node->result].rows.symbol == sequel) break;
        if (node->op == OP_COPY || !starts_leg(where, made.nodes)) continue;
        size_t *number = &made.of[place_of(where, node->result)];
        if (*number) return (stage_numbers){0};
        *number = ++made.count;
    }
    return made;
}

bool pipeline_suits(const placement *where, symbol_id sequel) {
    stage_numbers stages = number_stages(where, sequel);
    return stages.count >= 2 + (size_t)(stages.of[HOST] > 0);
}

/* Its depth is zero for any other value. An input has one place more, for a sequel. */
static parcel parcel_for(const placement *where, const stage_numbers *stages,
                         const symbol_sizes *bounds, value_id id) {
    const graph *g = where->graph;
    const graph_value *value = &g->values[id];
    parcel made = {.from = NO_VALUE, .to = id, .bytes = value_rows(value, bounds) * value->stride};
    if (value->root != id) return made;
    if (value->role == ROLE_INPUT) made.depth = stages->of[place_of(where, id)] + 1;
    if ((size_t)value->producer >= stages->nodes || g->nodes[value->producer].op != OP_COPY)
        return made;
    made.from = g->nodes[value->producer].operands[0];
    made.depth = stages->of[place_of(where, id)] - stages->of[place_of(where, made.from)];
    return made;
}

size_t pipeline_bytes(const placement *where, symbol_id sequel, const symbol_sizes *bounds) {
    stage_numbers stages = number_stages(where, sequel);
    size_t bytes = 0;
    for (value_id id = 0; (size_t)id < where->graph->value_count; id++) {
        parcel each = parcel_for(where, &stages, bounds, id);
        bytes += each.depth * each.bytes;
    }
    return bytes;
}

static bool add_parcels(pipeline *flow, const stage_numbers *stages) {
    for (value_id id = 0; (size_t)id < flow->where->graph->value_count; id++) {
        parcel each = parcel_for(flow->where, stages, &flow->plan->bounds, id);
        if (!each.depth) continue;
        if (!RESERVE(flow->parcels, flow->parcel_capacity, flow->parcel_count + 1)) return false;
        each.waiting = mem_alloc(each.depth, each.bytes);
        if (!each.waiting) return false;
        flow->parcels[flow->parcel_count++] = each;
    }
    return true;
}

pipeline *pipeline_create(const placement *where, symbol_id sequel, const schedule *plan,
                          pipeline_exit at_exit) {
    pipeline *flow = NEW(pipeline);
    if (!flow) return NULL;
    stage_numbers stages = number_stages(where, sequel);
    *flow =
        (pipeline){.where = where, .plan = plan, .at_exit = at_exit, .stage_count = stages.count};
    for (size_t place = 0; place < MAX_PLACES; place++)
        if (stages.of[place]) flow->stages[stages.of[place] - 1].place = place;
    if (add_parcels(flow, &stages)) return flow;
    pipeline_free(flow);
    return NULL;
}

void pipeline_set_program(pipeline *flow, size_t place, device_program *program) {
    for (size_t s = 0; s < flow->stage_count; s++)
        if (flow->stages[s].place == place) flow->stages[s].program = program;
}

static keel_status wait_for(const pipeline *flow, stage *each, keel_error *err) {
    device *dev = flow->where->devices[each->place];
    each->is_busy = false;
    return dev->info.backend->wait(dev, err);
}

static void abandon(pipeline *flow) {
    for (stage *each = flow->stages; each < flow->stages + flow->stage_count; each++) {
        if (each->is_busy) wait_for(flow, each, &(keel_error){0});
        each->has_run = false;
    }
    for (size_t i = 0; i < flow->parcel_count; i++)
        memset(flow->parcels[i].rows, 0, sizeof flow->parcels[i].rows);
}

void pipeline_free(pipeline *flow) {
    if (!flow) return;
    abandon(flow);
    for (size_t i = 0; i < flow->parcel_count; i++) mem_free(flow->parcels[i].waiting);
    mem_free(flow->parcels);
    mem_free(flow);
}

static uint8_t *waiting_for(const parcel *each, size_t run) {
    return each->waiting + run % each->depth * each->bytes;
}

void pipeline_write(pipeline *flow, value_id input, const void *from, size_t rows) {
    for (parcel *each = flow->parcels; each < flow->parcels + flow->parcel_count; each++) {
        if (flow->where->sites[each->to].origin != input || !rows) continue;
        size_t *kept = &each->rows[flow->next_run % each->depth];
        *kept = MAX(*kept, rows);
        memcpy(waiting_for(each, flow->next_run), from,
               rows * flow->where->graph->values[input].stride);
    }
}

static device_memory first_rows(const pipeline *flow, value_id id, size_t rows) {
    device_memory memory = flow->plan->homes[id].memory;
    memory.size = rows * flow->where->graph->values[id].stride;
    return memory;
}

/* Takes all that later stages need of its run, before the next run overwrites it. */
static keel_status leave(pipeline *flow, stage *done, keel_error *err) {
    device *dev = flow->where->devices[done->place];
    TRY(wait_for(flow, done, err));
    for (parcel *each = flow->parcels; each < flow->parcels + flow->parcel_count; each++) {
        if (each->from == NO_VALUE || place_of(flow->where, each->from) != done->place) continue;
        size_t rows = value_rows(&flow->where->graph->values[each->from], &done->sizes);
        each->rows[done->run % each->depth] = rows;
        if (rows)
            TRY(dev->info.backend->read(dev, first_rows(flow, each->from, rows),
                                        waiting_for(each, done->run), err));
    }
    return KEEL_OK;
}

static keel_status deliver(const pipeline *flow, parcel *each, size_t run, keel_error *err) {
    device *dev = flow->where->devices[place_of(flow->where, each->to)];
    size_t rows = each->rows[run % each->depth];
    each->rows[run % each->depth] = 0;
    if (!rows) return KEEL_OK;
    return dev->info.backend->write(dev, waiting_for(each, run), first_rows(flow, each->to, rows),
                                    err);
}

keel_status pipeline_flush(pipeline *flow, keel_error *err) {
    for (parcel *each = flow->parcels; each < flow->parcels + flow->parcel_count; each++)
        if (each->from == NO_VALUE) TRY(deliver(flow, each, flow->next_run, err));
    return KEEL_OK;
}

static keel_status enter(pipeline *flow, stage *idle, size_t run, const symbol_sizes *sizes,
                         keel_error *err) {
    device *dev = flow->where->devices[idle->place];
    for (parcel *each = flow->parcels; each < flow->parcels + flow->parcel_count; each++)
        if (place_of(flow->where, each->to) == idle->place) TRY(deliver(flow, each, run, err));
    TRY(dev->info.backend->submit(dev, idle->program, sizes, err));
    idle->has_run = idle->is_busy = true;
    idle->run = run;
    idle->sizes = *sizes;
    return KEEL_OK;
}

/* The stages move in step, since the slowest sets the pace in any case. */
static keel_status advance(pipeline *flow, keel_error *err) {
    stage *last = &flow->stages[flow->stage_count - 1];
    for (stage *each = flow->stages; each <= last; each++)
        if (each->has_run) TRY(leave(flow, each, err));
    if (last->has_run) TRY(flow->at_exit.ended(flow->at_exit.user, &last->sizes, err));
    for (stage *each = last; each > flow->stages; each--) {
        each->has_run = false;
        if (each[-1].has_run) TRY(enter(flow, each, each[-1].run, &each[-1].sizes, err));
    }
    flow->stages->has_run = false;
    return KEEL_OK;
}

keel_status pipeline_start(pipeline *flow, symbol_sizes sizes, keel_error *err) {
    size_t run = flow->next_run++;
    keel_status status = advance(flow, err);
    if (status == KEEL_OK) status = enter(flow, flow->stages, run, &sizes, err);
    if (status != KEEL_OK) abandon(flow);
    return status;
}

keel_status pipeline_finish(pipeline *flow, keel_error *err) {
    keel_status status = KEEL_OK;
    for (size_t s = 0; s < flow->stage_count && status == KEEL_OK; s++) status = advance(flow, err);
    if (status != KEEL_OK) abandon(flow);
    return status;
}
