#include "plan/gpu_pipeline.h"

#include "base/alloc.h"

typedef struct {
    size_t place;
    device_program *program;
    bool is_busy;
    size_t run; /* counted from zero */
    symbol_sizes sizes;
} stage;

/* An input or a copy's result, on its way to one stage. Run n has place n % depth. */
typedef struct {
    value_id from, to; /* `from` is NO_VALUE for an input */
    size_t depth, bytes;
    uint8_t *waiting;
    size_t rows[MAX_PLACES];
} parcel;

struct pipeline {
    const placement *where;
    const schedule *plan;
    stage stages[MAX_PLACES];
    size_t stage_count, next_run;
    parcel *parcels;
    size_t parcel_count, parcel_capacity;
};

/* Gives each place its stage, counted from 1. Returns zero if a device has two legs. */
static size_t number_stages(const placement *where, size_t stage_of[MAX_PLACES]) {
    size_t count = 0;
    for (size_t i = 0; i < where->graph->node_count; i++) {
        if (where->graph->nodes[i].op == OP_COPY || !starts_leg(where, i)) continue;
        size_t *number = &stage_of[place_of_node(where, i)];
        if (*number) return 0;
        *number = ++count;
    }
    return count;
}

bool pipeline_suits(const placement *where) {
    size_t stage_of[MAX_PLACES] = {0}, count = number_stages(where, stage_of);
    return count >= 2 + (size_t)(stage_of[HOST] > 0);
}

/* Its depth is zero for any other value. */
static parcel parcel_for(const placement *where, const size_t *stage_of, const symbol_sizes *bounds,
                         value_id id) {
    const graph_value *value = &where->graph->values[id];
    const graph_node *maker = value->producer < 0 ? NULL : &where->graph->nodes[value->producer];
    parcel made = {.from = NO_VALUE, .to = id, .bytes = value_rows(value, bounds) * value->stride};
    bool is_copied = maker && maker->op == OP_COPY;
    if (value->root != id || (value->role != ROLE_INPUT && !is_copied)) return made;
    made.depth = stage_of[place_of(where, id)];
    if (!is_copied) return made;
    made.from = maker->operands[0];
    made.depth -= stage_of[place_of(where, made.from)];
    return made;
}

size_t pipeline_bytes(const placement *where, const symbol_sizes *bounds) {
    size_t stage_of[MAX_PLACES] = {0}, bytes = 0;
    number_stages(where, stage_of);
    for (value_id id = 0; (size_t)id < where->graph->value_count; id++) {
        parcel each = parcel_for(where, stage_of, bounds, id);
        bytes += each.depth * each.bytes;
    }
    return bytes;
}

static bool add_parcels(pipeline *flow, const size_t *stage_of) {
    for (value_id id = 0; (size_t)id < flow->where->graph->value_count; id++) {
        parcel each = parcel_for(flow->where, stage_of, &flow->plan->bounds, id);
        if (!each.depth) continue;
        if (!RESERVE(flow->parcels, flow->parcel_capacity, flow->parcel_count + 1)) return false;
        each.waiting = mem_alloc(each.depth, each.bytes);
        if (!each.waiting) return false;
        flow->parcels[flow->parcel_count++] = each;
    }
    return true;
}

pipeline *pipeline_create(const placement *where, const schedule *plan) {
    pipeline *flow = NEW(pipeline);
    if (!flow) return NULL;
    size_t stage_of[MAX_PLACES] = {0};
    *flow = (pipeline){.where = where, .plan = plan, .stage_count = number_stages(where, stage_of)};
    for (size_t place = 0; place < MAX_PLACES; place++)
        if (stage_of[place]) flow->stages[stage_of[place] - 1].place = place;
    if (add_parcels(flow, stage_of)) return flow;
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
    for (stage *each = flow->stages; each < flow->stages + flow->stage_count; each++)
        if (each->is_busy) wait_for(flow, each, &(keel_error){0});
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

static keel_status enter(pipeline *flow, stage *idle, size_t run, const symbol_sizes *sizes,
                         keel_error *err) {
    device *dev = flow->where->devices[idle->place];
    for (parcel *each = flow->parcels; each < flow->parcels + flow->parcel_count; each++) {
        size_t *rows = &each->rows[run % each->depth];
        if (!*rows || place_of(flow->where, each->to) != idle->place) continue;
        TRY(dev->info.backend->write(dev, waiting_for(each, run), first_rows(flow, each->to, *rows),
                                     err));
        *rows = 0;
    }
    TRY(dev->info.backend->submit(dev, idle->program, sizes, err));
    idle->is_busy = true;
    idle->run = run;
    idle->sizes = *sizes;
    return KEEL_OK;
}

/* From the last stage back, so that each run finds the next stage idle. */
static keel_status advance(pipeline *flow, keel_error *err) {
    for (size_t s = flow->stage_count; s-- > 0;) {
        stage *each = &flow->stages[s];
        if (!each->is_busy) continue;
        TRY(leave(flow, each, err));
        if (s + 1 < flow->stage_count) TRY(enter(flow, each + 1, each->run, &each->sizes, err));
    }
    return KEEL_OK;
}

keel_status pipeline_start(pipeline *flow, const symbol_sizes *sizes, keel_error *err) {
    keel_status status = advance(flow, err);
    if (status == KEEL_OK) status = enter(flow, flow->stages, flow->next_run++, sizes, err);
    if (status != KEEL_OK) abandon(flow);
    return status;
}

keel_status pipeline_finish(pipeline *flow, keel_error *err) {
    keel_status status = KEEL_OK;
    for (size_t s = 0; s < flow->stage_count && status == KEEL_OK; s++) status = advance(flow, err);
    if (status != KEEL_OK) abandon(flow);
    return status;
}
