/* The planner reasons about lifetimes. This knows nothing of them: it plays the schedule through,
 * and sees whether the bytes that each step reads still hold what the graph says they do. */
#include "plan/verify.h"

#include <stdlib.h>

#include "backend/seal.h"
#include "base/alloc.h"
#include "plan/verify_placement.h"

#define REJECT(c, ...) FAIL((c)->err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, __VA_ARGS__)

/* One use of a range of bytes. A use of a view counts as a use of its whole root. */
typedef struct {
    device_memory memory;
    value_id value; /* a root, or NO_VALUE for scratch */
    size_t step;
    bool writes;
    bool in_place; /* one half of a read and a write that the step allows to coincide */
} claim;

typedef struct {
    size_t made_by; /* the step that last wrote it, counted from 1 */
    bool hidden;
    bool intact; /* written before this phase, and no byte of it written since */
} value_facts;

typedef struct {
    const schedule *plan;
    const graph *graph;
    const placement *where;
    const buffer_set *own;
    const weight_set *weights;
    const state_set *states;
    keel_error *err;
    value_facts *facts;
    claim *claims, *owners; /* of one phase; and the writes whose bytes are all still there */
    size_t claim_count, owner_count;
} checker;

static const char *name_of(const checker *c, value_id value) {
    return value == NO_VALUE ? "scratch" : c->graph->values[value].name;
}

static bool same_start(device_memory a, device_memory b) {
    return a.buffer == b.buffer && a.offset == b.offset;
}

static bool overlap(device_memory a, device_memory b) {
    return a.buffer == b.buffer &&
           MAX(a.offset, b.offset) < MIN(a.offset + a.size, b.offset + b.size);
}

static keel_status check_frame(const checker *c) {
    if (c->where->graph != c->graph || c->states->where.graph != c->graph)
        return REJECT(c, "its weights or states are another graph's");
    for (size_t i = 0; i < c->graph->symbol_count; i++) {
        const size_t *bounds = c->plan->bounds.of;
        symbol_multiple rule = c->graph->multiples[i];
        if (bounds[i] > c->graph->bounds.of[i])
            return REJECT(c, "the bound of symbol %zu is above the graph's", i);
        if (rule.factor && bounds[i] != bounds[rule.base] * rule.factor)
            return REJECT(c, "the bound of symbol %zu is not its multiple of another's", i);
    }
    return verify_placement(c->where, c->err);
}

/* A back end sees only its own steps, so its work and a copy or another device's never overlap. */
static keel_status check_step_device(const checker *c, size_t s) {
    const schedule_step *step = &c->plan->steps[s];
    const graph_node *nodes = c->graph->nodes;
    size_t first = step->first_node, place = place_of_node(c->where, first);
    bool is_copy = nodes[first].op == OP_COPY;
    for (size_t i = first + 1; i < first + step->offer.node_count; i++)
        if (is_copy || nodes[i].op == OP_COPY || place_of_node(c->where, i) != place)
            return REJECT(c, "step %zu is not the work of one device", s);
    if (is_copy && step->offer.hidden_results) return REJECT(c, "step %zu hides a copy", s);
    if (s && !step->barrier &&
        (is_copy || nodes[first - 1].op == OP_COPY || place_of_node(c->where, first - 1) != place))
        return REJECT(c, "step %zu changes device with no barrier", s);
    return KEEL_OK;
}

static keel_status check_steps(const checker *c) {
    size_t next = 0;
    for (size_t s = 0; s < c->plan->step_count; s++) {
        const step_offer *offer = &c->plan->steps[s].offer;
        if (c->plan->steps[s].first_node != next || !offer->node_count ||
            offer->node_count > MIN(MAX_STEP_NODES, c->graph->node_count - next))
            return REJECT(c, "step %zu does not cover the next nodes", s);
        if ((uint64_t)offer->hidden_results >> offer->node_count)
            return REJECT(c, "step %zu hides a result that it does not make", s);
        TRY(check_step_device(c, s));
        for (size_t i = 0; i < offer->node_count; i++, next++) {
            value_id result = c->graph->nodes[next].result;
            if (!(offer->hidden_results >> i & 1)) continue;
            if (c->graph->values[result].role != ROLE_TEMPORARY)
                return REJECT(c, "step %zu hides %s, which is not a temporary", s,
                              name_of(c, result));
            c->facts[result].hidden = true;
        }
    }
    return next == c->graph->node_count ? KEEL_OK : REJECT(c, "no step covers node %zu", next);
}

static keel_status check_range(const checker *c, value_id value, device_memory memory,
                               size_t needed) {
    const char *name = name_of(c, value);
    if (!memory.buffer) return REJECT(c, "%s has no memory", name);
    if (memory.size < needed)
        return REJECT(c, "%s has %zu bytes and needs %zu", name, memory.size, needed);
    if (memory.offset > memory.buffer->size || memory.size > memory.buffer->size - memory.offset)
        return REJECT(c, "%s passes the end of its buffer", name);
    if (memory.offset % MEMORY_ALIGNMENT) return REJECT(c, "%s is not aligned", name);
    return KEEL_OK;
}

/* Other plans use the buffers of the weights and states too, so nothing else may lie in them. */
static keel_status check_private_range(const checker *c, value_id value, size_t place,
                                       device_memory memory, size_t needed) {
    TRY(check_range(c, value, memory, needed));
    if (memory.buffer == c->weights->buffers.on[place] ||
        memory.buffer == c->states->buffers.on[place])
        return REJECT(c, "%s lies in a buffer that plans share", name_of(c, value));
    for (int i = 0; i < PLAN_BUFFERS; i++)
        if (memory.buffer == c->own[i].on[place]) return KEEL_OK;
    return REJECT(c, "%s lies in a buffer that is not its device's", name_of(c, value));
}

static keel_status check_weight(const checker *c, value_id id) {
    const value_home *home = &c->plan->homes[id];
    weight_layout layout = c->weights->layouts[id];
    if (!same_start(home->memory, weight_memory(c->weights, id)) ||
        home->layout.kind != layout.kind || home->layout.bytes != layout.bytes)
        return REJECT(c, "weight %s is not where or as it was loaded", name_of(c, id));
    return check_range(c, id, home->memory, layout.bytes);
}

/* The bytes from a value's root to its own end, at the bounds. */
static size_t reach(const checker *c, const graph_value *value) {
    size_t rows = value_rows(value, &c->plan->bounds);
    return rows ? value->offset + (rows - 1) * value->stride +
                      type_row_bytes(value->type, value->cols)
                : 0;
}

static keel_status check_home(const checker *c, value_id id) {
    const graph_value *value = &c->graph->values[id];
    device_memory memory = c->plan->homes[id].memory;
    if (value->root != id && reach(c, value) > reach(c, &c->graph->values[value->root]))
        return REJECT(c, "a view passes the end of %s", value->name);
    if (value->root != id || c->facts[id].hidden || (value->role == ROLE_WEIGHT && !value->readers))
        return memory.buffer ? REJECT(c, "%s should have no memory of its own", value->name)
                             : KEEL_OK;
    if (value->role == ROLE_WEIGHT) return check_weight(c, id);
    if (value->role != ROLE_STATE)
        return check_private_range(c, id, place_of(c->where, id), memory, reach(c, value));
    if (!same_start(memory, c->states->memory[id]))
        return REJECT(c, "state %s is not where it was allocated", value->name);
    if (memory.size && memory.buffer != c->states->buffers.on[place_of(c->where, id)])
        return REJECT(c, "state %s is on another device", value->name);
    return check_range(c, id, memory, reach(c, value));
}

static void add_claim(checker *c, claim made) {
    c->claims[c->claim_count++] = made;
}

static int by_address(const void *left, const void *right) {
    const device_memory *a = &((const claim *)left)->memory, *b = &((const claim *)right)->memory;
    if (a->buffer != b->buffer) return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static bool lasts(const checker *c, value_id value) {
    return value != NO_VALUE && c->graph->values[value].role != ROLE_TEMPORARY;
}

/* What lasts beyond a run overlaps nothing at any time, so each run is as sound as the first. */
static keel_status check_lasting_apart(const checker *c) {
    qsort(c->claims, c->claim_count, sizeof *c->claims, by_address);
    const claim *furthest = NULL; /* of the ranges so far in this buffer, the one that ends last */
    for (const claim *next = c->claims; next < c->claims + c->claim_count; next++) {
        if (furthest && furthest->memory.buffer != next->memory.buffer) furthest = NULL;
        if (furthest && overlap(furthest->memory, next->memory) &&
            (lasts(c, furthest->value) || lasts(c, next->value)))
            return REJECT(c, "%s overlaps %s, though only temporaries may share memory",
                          name_of(c, next->value), name_of(c, furthest->value));
        if (!furthest || next->memory.offset + next->memory.size >
                             furthest->memory.offset + furthest->memory.size)
            furthest = next;
    }
    return KEEL_OK;
}

static keel_status check_memory(checker *c) {
    for (value_id id = 0; (size_t)id < c->graph->value_count; id++) {
        TRY(check_home(c, id));
        device_memory memory = c->plan->homes[id].memory;
        if (memory.buffer && memory.size && !weight_turn(c->weights, id))
            add_claim(c, (claim){.memory = memory, .value = id});
    }
    for (size_t s = 0; s < c->plan->step_count; s++) {
        const schedule_step *step = &c->plan->steps[s];
        if (!step->scratch.buffer && !step->offer.scratch_bytes) continue;
        TRY(check_private_range(c, NO_VALUE, place_of_node(c->where, step->first_node),
                                step->scratch, step->offer.scratch_bytes));
        if (step->scratch.size) add_claim(c, (claim){.memory = step->scratch, .value = NO_VALUE});
    }
    return check_lasting_apart(c);
}

/* A turn is loaded while the work of the turn before it runs, and nothing else is ever reloaded. */
static keel_status check_streamed(const checker *c, value_id id) {
    uint32_t turn = weight_turn(c->weights, id);
    for (value_id other = 0; (size_t)other < c->graph->value_count; other++) {
        uint32_t theirs = weight_turn(c->weights, other);
        bool may_share = theirs && (theirs + 1 < turn || turn + 1 < theirs);
        if (other != id && !may_share &&
            overlap(c->plan->homes[id].memory, c->plan->homes[other].memory))
            return REJECT(c, "%s is streamed over %s", name_of(c, id), name_of(c, other));
    }
    return KEEL_OK;
}

/* The steps take the turns in order, one at a time. */
static keel_status check_turns(const checker *c) {
    uint32_t last = 0;
    for (size_t s = 0; c->weights->streams && s < c->plan->step_count; s++) {
        const schedule_step *step = &c->plan->steps[s];
        bool has_turn = false;
        for (size_t i = 0; i < step->offer.node_count; i++) {
            const graph_node *node = &c->graph->nodes[step->first_node + i];
            for (int j = 0; j < node->operand_count; j++) {
                uint32_t turn = weight_turn(c->weights, node->operands[j]);
                if (!turn) continue;
                if (j || (turn != last && (has_turn || turn != last + 1)))
                    return REJECT(c, "step %zu reads %s out of its turn", s,
                                  name_of(c, node->operands[j]));
                TRY(check_streamed(c, node->operands[j]));
                has_turn = true;
                last = turn;
            }
        }
    }
    return KEEL_OK;
}

/* Which operand of the step's last node its result lies exactly on, with the back end's leave; or
 * -1. Any other read of those bytes stays an ordinary claim, and so clashes with the result. */
static int in_place_operand(const checker *c, const schedule_step *step) {
    const graph_node *last = &c->graph->nodes[step->first_node + step->offer.node_count - 1];
    const graph_value *result = &c->graph->values[last->result];
    for (int j = 0; j < last->operand_count; j++) {
        value_id id = last->operands[j];
        const graph_value *operand = &c->graph->values[id];
        if (id == step->offer.overwritable && operand->root == id &&
            operand->type == result->type && operand->cols == result->cols &&
            operand->rows.symbol == result->rows.symbol &&
            operand->rows.fixed == result->rows.fixed &&
            same_start(c->plan->homes[id].memory, c->plan->homes[last->result].memory))
            return j;
    }
    return -1;
}

static keel_status claim_read(checker *c, size_t s, value_id operand, bool in_place) {
    value_id root = c->graph->values[operand].root;
    value_role role = c->graph->values[root].role;
    const value_facts *facts = &c->facts[root];
    /* A step orders its own work, and its claim to write the value covers the read. */
    if (facts->made_by == s + 1) return KEEL_OK;
    if (facts->hidden)
        return REJECT(c, "step %zu reads %s, which another step hides", s, name_of(c, root));
    if ((role == ROLE_TEMPORARY || role == ROLE_OUTPUT) && !facts->intact)
        return REJECT(c, "step %zu reads %s, which is overwritten or not yet written", s,
                      name_of(c, root));
    add_claim(c, (claim){c->plan->homes[root].memory, root, s, false, in_place});
    return KEEL_OK;
}

static keel_status claim_step(checker *c, size_t s) {
    const schedule_step *step = &c->plan->steps[s];
    for (size_t i = 0; i < step->offer.node_count; i++) {
        const graph_node *node = &c->graph->nodes[step->first_node + i];
        int in_place = i + 1 == step->offer.node_count ? in_place_operand(c, step) : -1;
        for (int j = 0; j < node->operand_count; j++)
            TRY(claim_read(c, s, node->operands[j], j == in_place));
        c->facts[node->result].made_by = s + 1;
        if (!c->facts[node->result].hidden)
            add_claim(c, (claim){c->plan->homes[node->result].memory, node->result, s, true,
                                 in_place >= 0});
    }
    if (step->scratch.buffer) add_claim(c, (claim){step->scratch, NO_VALUE, s, true, false});
    return KEEL_OK;
}

static bool clash(const claim *write, const claim *other) {
    if (!overlap(write->memory, other->memory)) return false;
    if (write->step != other->step) return true;
    return write->value != other->value && !(write->in_place && other->in_place);
}

/* A write takes its bytes from all who held them. */
static void take_ownership(checker *c, const claim *write) {
    size_t kept = 0;
    for (size_t i = 0; i < c->owner_count; i++)
        if (overlap(c->owners[i].memory, write->memory))
            c->facts[c->owners[i].value].intact = false;
        else
            c->owners[kept++] = c->owners[i];
    c->owner_count = kept;
    if (write->value == NO_VALUE) return;
    c->facts[write->value].intact = true;
    if (!lasts(c, write->value)) c->owners[c->owner_count++] = *write;
}

/* All the claims of a phase happen at once. */
static keel_status end_phase(checker *c) {
    const claim *end = c->claims + c->claim_count;
    for (const claim *write = c->claims; write < end; write++) {
        if (!write->writes) continue;
        for (const claim *other = c->claims; other < end; other++)
            if (clash(write, other))
                return REJECT(c, "step %zu writes %s while step %zu uses %s in the same bytes",
                              write->step, name_of(c, write->value), other->step,
                              name_of(c, other->value));
        take_ownership(c, write);
    }
    c->claim_count = 0;
    return KEEL_OK;
}

static keel_status check_all(checker *c) {
    TRY(check_frame(c));
    TRY(check_steps(c));
    TRY(check_memory(c));
    TRY(check_turns(c));
    c->claim_count = 0;
    for (size_t s = 0; s < c->plan->step_count; s++) {
        if (c->plan->steps[s].barrier) TRY(end_phase(c));
        TRY(claim_step(c, s));
    }
    return end_phase(c);
}

keel_status verify_schedule(const schedule *plan, const buffer_set own[PLAN_BUFFERS],
                            const weight_set *weights, const state_set *states,
                            verified_schedule **verified, keel_error *err) {
    const graph *g = plan->graph;
    size_t uses = 0; /* operands, results and scratch areas */
    for (size_t i = 0; i < g->node_count; i++) uses += (size_t)g->nodes[i].operand_count + 2;
    checker c = {.plan = plan,
                 .graph = g,
                 .where = &weights->where,
                 .own = own,
                 .weights = weights,
                 .states = states,
                 .err = err,
                 .facts = NEW_ARRAY(value_facts, g->value_count),
                 .claims = NEW_ARRAY(claim, MAX(uses, g->value_count + g->node_count)),
                 .owners = NEW_ARRAY(claim, g->node_count)};
    keel_status status =
        c.facts && c.claims && c.owners ? check_all(&c) : FAIL_MEMORY(err, "verifying a plan");
    mem_free(c.facts);
    mem_free(c.claims);
    mem_free(c.owners);
    if (status == KEEL_ERROR_INTERNAL)
        error_prefix(err, "the plan is not sound, so it was not run");
    *verified = status == KEEL_OK ? schedule_seal(plan) : NULL;
    return status != KEEL_OK || *verified ? status : FAIL_MEMORY(err, "verifying a plan");
}
