#include "text/grammar/automaton.h"

#include "base/alloc.h"
#include "base/random.h"
#include "text/grammar/readings.h"

enum { SPARE_SETS = AUTOMATON_MAX_WORK / 512, SPARE_ITEMS = 1 << 20 };

enum { PROBE_STEP = 17 };

/* Neighbouring nodes are visited together, so with one frame they share a cache line. */
static uint64_t first_hash(item i) {
    return mix_bits(item_place(i) & ~((uint64_t)15 << 32)) * 16 + i.node % 16;
}

/* The free slot for an item, or NULL if a visited one has its place and all of its counts. */
static uint32_t *slot_for(automaton *a, item wanted) {
    for (uint64_t hash = first_hash(wanted);; hash += PROBE_STEP) {
        uint32_t *slot = &a->places[hash & (a->place_count - 1)];
        if (!*slot) return slot;
        item other = a->visited.items[*slot - 1];
        if (item_place(other) != item_place(wanted)) continue;
        if (other.least <= wanted.least && other.most >= wanted.most) return NULL;
        a->work++;
    }
}

static bool grow_places(automaton *a) {
    size_t count = MAX(2 * a->place_count, 256);
    uint32_t *places = NEW_ARRAY(uint32_t, count);
    if (!automaton_require(a, places != NULL, KEEL_ERROR_MEMORY)) {
        mem_free(places);
        return false;
    }
    mem_free(a->places);
    a->places = places;
    a->place_count = count;
    for (uint32_t i = 0; i < a->visited.count; i++) *slot_for(a, a->visited.items[i]) = i + 1;
    return true;
}

static void forget_visits(automaton *a) {
    if (a->visited.count > a->place_count / 16) {
        memset(a->places, 0, a->place_count * sizeof *a->places);
        a->visited.count = 0;
    }
    for (; a->visited.count; a->visited.count--) {
        uint64_t hash = first_hash(a->visited.items[a->visited.count - 1]);
        while (a->places[hash & (a->place_count - 1)] != a->visited.count) hash += PROBE_STEP;
        a->places[hash & (a->place_count - 1)] = 0;
    }
    a->call_count = 0;
}

static const grammar_node *start_of(const automaton *a, uint32_t rule) {
    return &a->g->nodes[a->g->rules[rule].start];
}

/* Visits `node`, with the rest of `from`. */
static void visit(automaton *a, uint32_t node, item from) {
    const grammar_node *found = &a->g->nodes[node];
    if (!automaton_spend(a, 1) || !found->viable) return;
    if (node == RETURN_NODE) from = (item){.frame = from.frame};
    if (found->kind == NODE_REPEAT && start_of(a, found->operand)->nullable) from.least = 0;
    from.node = node;
    if (a->visited.count >= a->place_count / 2 && !grow_places(a)) return;
    uint32_t *slot = slot_for(a, from);
    if (slot && automaton_append(a, &a->visited, from)) *slot = (uint32_t)a->visited.count;
}

static void visit_set(automaton *a, set_id id) {
    size_t count;
    const item *items = set_items(&a->sets, id, &count);
    for (size_t i = 0; i < count; i++) visit(a, items[i].node, items[i]);
}

static void push_call(automaton *a, uint32_t rule, item after) {
    waiting_call call = {a->g->rules[rule].rank, after, rule};
    if (!automaton_require(a, RESERVE(a->calls, a->call_capacity, a->call_count + 1),
                           KEEL_ERROR_MEMORY))
        return;
    waiting_call *heap = a->calls;
    size_t at = a->call_count++;
    for (; at > 0 && heap[(at - 1) / 2].rank > call.rank; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = call;
}

static item pop_call(automaton *a) {
    waiting_call *heap = a->calls, first = heap[0], last = heap[--a->call_count];
    size_t at = 0;
    for (size_t child = 1; child < a->call_count; at = child, child = 2 * at + 1) {
        child += child + 1 < a->call_count && heap[child + 1].rank < heap[child].rank;
        if (last.rank <= heap[child].rank) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first.after;
}

static void expand_call(automaton *a, const grammar_node *node, item caller) {
    if (node->next == RETURN_NODE) {
        visit(a, a->g->rules[node->operand].start, caller);
        return;
    }
    caller.node = node->next;
    push_call(a, node->operand, caller);
    /* Going on at once lets every call of a rule be found before its frame is made. */
    if (start_of(a, node->operand)->nullable) visit(a, node->next, caller);
}

static void expand_repeat(automaton *a, const grammar_node *node, item current) {
    if (!current.least) visit(a, node->next, (item){.frame = current.frame, .seen = current.seen});
    if (!current.most) return;
    current.least -= current.least > 0 && current.least != UNBOUNDED;
    current.most -= current.most != UNBOUNDED;
    push_call(a, node->operand, current);
}

/* Whether a reading gets past a node that tests it. It may change the reading. */
static bool passes(automaton *a, const grammar_node *node, item *current) {
    switch (node->kind) {
    case NODE_LEAST:
        current->least = node->operand;
        return true;
    case NODE_MOST:
        current->most = node->operand;
        return true;
    case NODE_SPEND:
        if (current->most < node->operand) return false;
        current->most -= current->most != UNBOUNDED;
        return true;
    case NODE_UNSEEN:
        return !members_has(a, current->seen, node->operand);
    case NODE_SEE:
        current->seen = members_with(a, current->seen, node->operand);
        return true;
    case NODE_MORE:
        return members_remain(a, current->seen, node->operand);
    case NODE_DONE:
        return members_count_required(a, current->seen) == node->operand;
    default:
        return true;
    }
}

static void expand(automaton *a, item current) {
    const grammar_node *node = &a->g->nodes[current.node];
    if (node->kind == NODE_SPLIT) visit(a, node->operand, current);
    if (node->kind == NODE_TRAIT) automaton_append(a, &a->result, (item){.node = current.node});
    if (node->kind >= NODE_BYTE || (node->kind == NODE_RETURN && current.frame == EMPTY_SET))
        automaton_append(a, &a->result, current);
    else if (node->kind == NODE_RETURN)
        visit_set(a, current.frame);
    else if (node->kind == NODE_CALL)
        expand_call(a, node, current);
    else if (node->kind == NODE_REPEAT)
        expand_repeat(a, node, current);
    else if (node->kind == NODE_CUT)
        automaton_append(a, &a->cuts, current);
    else if (passes(a, node, &current))
        visit(a, node->next, current);
}

/* Enters the called rule of lowest rank, with one frame for all of its callers. */
static void enter_rule(automaton *a) {
    uint32_t rule = a->calls[0].rule;
    while (a->call_count && a->calls[0].rule == rule) automaton_append(a, &a->frame, pop_call(a));
    visit(a, a->g->rules[rule].start, (item){.frame = automaton_intern(a, &a->frame)});
}

static void expand_visits(automaton *a) {
    bool has_entered = false;
    for (size_t done = 0; a->status == KEEL_OK;) {
        if (done < a->visited.count) {
            item next = a->visited.items[done++];
            /* A rule that was only just entered has matched nothing, and its callers went on. */
            if (!has_entered || next.node != RETURN_NODE) expand(a, next);
        } else if (a->call_count) {
            enter_rule(a);
            has_entered = true;
        } else {
            break;
        }
    }
    forget_visits(a);
}

/* The state of all that follows from the visited items with no more text. */
static set_id finish_state(automaton *a) {
    for (expand_visits(a); a->cuts.count; expand_visits(a)) {
        a->result.count = 0;
        for (size_t i = 0; i < a->cuts.count; i++)
            visit(a, a->g->nodes[a->cuts.items[i].node].next, a->cuts.items[i]);
        a->cuts.count = 0;
    }
    return automaton_intern(a, &a->result);
}

set_id automaton_open(automaton *a, const grammar *g) {
    a->g = g;
    automaton_intern(a, &a->result);
    visit(a, g->rules[ROOT_RULE].start, (item){0});
    return finish_state(a);
}

void automaton_close(automaton *a) {
    sets_free(&a->sets);
    mem_free(a->moves);
    mem_free(a->traits);
    mem_free(a->visited.items);
    mem_free(a->result.items);
    mem_free(a->frame.items);
    mem_free(a->cuts.items);
    for (size_t i = 0; i < MAX_MERGE_DEPTH; i++) {
        mem_free(a->merged[i].items);
        mem_free(a->blurred[i].items);
    }
    mem_free(a->places);
    mem_free(a->calls);
}

set_id automaton_learn_move(automaton *a, set_id state, uint8_t byte) {
    int low = 0, high = UINT8_MAX; /* the bytes around `byte` that have the same move */
    size_t count;
    const item *items = set_items(&a->sets, state, &count);
    if (!automaton_spend(a, 1 + count / 8)) return DEAD;
    for (size_t i = 0; i < count; i++) {
        const grammar_node *node = &a->g->nodes[items[i].node];
        if (node->kind != NODE_BYTE) continue;
        bool above = byte > node->high, below = byte < node->low;
        if (!below) low = MAX(low, above ? node->high + 1 : node->low);
        if (!above) high = MIN(high, below ? node->low - 1 : node->high);
        if (!above && !below) visit(a, node->next, items[i]);
    }
    set_id next = a->visited.count ? finish_state(a) : DEAD;
    for (; low <= high && a->status == KEEL_OK; low++) a->moves[state][low] = next;
    return next;
}

set_id automaton_read(automaton *a, set_id state, slice text) {
    for (size_t i = 0; i < text.size; i++) state = automaton_move(a, state, (uint8_t)text.data[i]);
    return state;
}

set_id automaton_read_token(automaton *a, set_id state, token_id token, slice text, bool is_end) {
    set_id after_text = text.size ? automaton_read(a, state, text) : DEAD;
    size_t count;
    const item *items = set_items(&a->sets, state, &count);
    for (size_t i = 0; i < count; i++) {
        const grammar_node *node = &a->g->nodes[items[i].node];
        if (node->operand == (uint32_t)token ? node->kind == NODE_TOKEN
                                             : node->kind == NODE_OTHER_TOKEN && !is_end)
            visit(a, node->next, items[i]);
    }
    if (!a->visited.count) return after_text;
    visit_set(a, after_text);
    return finish_state(a);
}

bool automaton_is_complete(const automaton *a, set_id state) {
    size_t count;
    const item *items = set_items(&a->sets, state, &count);
    return count && items[0].node == RETURN_NODE;
}

bool automaton_is_crowded(const automaton *a) {
    return a->sets.count > a->sets_after_collection + SPARE_SETS ||
           a->sets.pool.count > a->items_after_collection + SPARE_ITEMS;
}

void automaton_collect(automaton *a, set_id *live) {
    automaton_require(a, sets_collect(&a->sets, a->pinned, live), KEEL_ERROR_MEMORY);
    for (size_t id = 0; id < a->sets.count; id++) automaton_start_set(a, (set_id)id);
    a->sets_after_collection = a->sets.count;
    a->items_after_collection = a->sets.pool.count;
}
