#include "plan/arena.h"

#include <string.h>

#include "base/alloc.h"

/* Lifetimes are counted in phases, since the steps of a phase may run in any order. */
typedef struct {
    size_t last_phase;
    size_t reads_in_last_phase;
} lifetime;

typedef struct {
    size_t offset, end, last_phase;
} block;

typedef struct {
    schedule *plan;
    device_buffer *arena;
    bool reuse;
    lifetime *lives; /* one for each value */
    block *live;     /* by offset */
    size_t live_count, phase;
} packer;

static void find_lifetimes(const schedule *plan, lifetime *lives) {
    const graph *g = plan->graph;
    for (size_t s = 0, phase = 0; s < plan->step_count; s++) {
        const schedule_step *step = &plan->steps[s];
        phase += step->barrier;
        for (size_t i = 0; i < step->offer.node_count; i++) {
            const graph_node *node = &g->nodes[step->first_node + i];
            for (int j = 0; j < node->operand_count; j++) {
                lifetime *life = &lives[g->values[node->operands[j]].root];
                if (life->last_phase != phase) *life = (lifetime){phase, 0};
                life->reads_in_last_phase++;
            }
            lives[node->result] = (lifetime){phase, 0};
        }
    }
}

static void start_phase(packer *p) {
    p->phase++;
    size_t kept = 0;
    for (size_t i = 0; i < p->live_count; i++)
        if (p->live[i].last_phase >= p->phase) p->live[kept++] = p->live[i];
    p->live_count = kept;
}

/* The live block with the smallest gap before it that holds `size`, or else the count of them. */
static size_t best_fit(const packer *p, size_t size) {
    size_t best = p->live_count, best_gap = SIZE_MAX;
    for (size_t i = 0; i < p->live_count; i++) {
        size_t gap = p->live[i].offset - (i ? p->live[i - 1].end : 0);
        if (gap >= size && gap < best_gap) best = i, best_gap = gap;
    }
    return best;
}

/* False if the arena's size would overflow. */
static bool take(packer *p, size_t size, size_t last_phase, device_memory *memory) {
    *memory = (device_memory){p->arena, 0, size};
    if (!size) return true;
    size_t at = p->reuse ? best_fit(p, size) : 0, end;
    memory->offset = !p->reuse ? p->arena->size : at ? p->live[at - 1].end : 0;
    if (!checked_add(memory->offset, size, &end) || end > SIZE_MAX / 2) return false;
    end = round_up(end, MEMORY_ALIGNMENT);
    p->arena->size = MAX(p->arena->size, end);
    if (!p->reuse) return true;
    memmove(&p->live[at + 1], &p->live[at], (p->live_count++ - at) * sizeof *p->live);
    p->live[at] = (block){memory->offset, end, last_phase};
    return true;
}

/* Puts the step's last result on top of the operand that it offers, if that is sound. */
static bool take_in_place(packer *p, const schedule_step *step, value_id result) {
    value_id operand = step->offer.overwritable;
    if (!p->reuse || operand == NO_VALUE) return false;
    const graph_value *under = &p->plan->graph->values[operand],
                      *over = &p->plan->graph->values[result];
    const lifetime *life = &p->lives[operand];
    if (under->role != ROLE_TEMPORARY || under->root != operand ||
        (size_t)under->producer >= step->first_node || life->last_phase != p->phase ||
        life->reads_in_last_phase != 1 || under->type != over->type || under->cols != over->cols ||
        under->rows.symbol != over->rows.symbol || under->rows.fixed != over->rows.fixed)
        return false;
    device_memory memory = p->plan->homes[operand].memory;
    for (size_t i = 0; i < p->live_count && memory.size; i++)
        if (p->live[i].offset == memory.offset) p->live[i].last_phase = p->lives[result].last_phase;
    p->plan->homes[result].memory = memory;
    return true;
}

static bool place_step(packer *p, schedule_step *step) {
    const graph *g = p->plan->graph;
    const step_offer *offer = &step->offer;
    for (size_t i = 0; i < offer->node_count; i++) {
        value_id id = g->nodes[step->first_node + i].result;
        const graph_value *value = &g->values[id];
        if (value->role != ROLE_TEMPORARY || (offer->hidden_results >> i & 1)) continue;
        if (i + 1 == offer->node_count && take_in_place(p, step, id)) continue;
        size_t size = value_rows(value, &p->plan->bounds) * value->stride;
        if (!take(p, size, p->lives[id].last_phase, &p->plan->homes[id].memory)) return false;
    }
    return !offer->scratch_bytes || take(p, offer->scratch_bytes, p->phase, &step->scratch);
}

keel_status plan_arena(schedule *plan, const placement *where, size_t place, bool reuse,
                       device_buffer *arena, keel_error *err) {
    packer p = {.plan = plan,
                .arena = arena,
                .reuse = reuse,
                .lives = NEW_ARRAY(lifetime, plan->graph->value_count),
                .live = NEW_ARRAY(block, plan->graph->node_count + plan->step_count)};
    keel_status status = p.lives && p.live ? KEEL_OK : FAIL_MEMORY(err, "planning");
    if (status == KEEL_OK) find_lifetimes(plan, p.lives);
    for (size_t s = 0; s < plan->step_count && status == KEEL_OK; s++) {
        schedule_step *step = &plan->steps[s];
        if (step->barrier) start_phase(&p);
        if (place_of_node(where, step->first_node) == place && !place_step(&p, step))
            status = FAIL(err, KEEL_ERROR_LIMIT, "use a smaller batch (-ub)",
                          "the graph's temporaries pass all addressable memory");
    }
    mem_free(p.lives);
    mem_free(p.live);
    return status;
}
