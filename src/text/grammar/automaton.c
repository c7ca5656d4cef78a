#include "text/grammar/automaton.h"

#include "base/alloc.h"
#include "base/random.h"

/* In place of a node, an item of a waiting state has this bit, a trigger's number times 256, and
 * how many of its bytes have been seen. */
enum { WAITING = 1 << 30 };

enum { SPARE_SETS = AUTOMATON_MAX_WORK / 512, SPARE_ITEMS = 1 << 20, CALL_ITEM_BITS = 40 };

static bool require(automaton *a, bool condition, keel_status otherwise) {
    if (!condition && a->status == KEEL_OK) a->status = otherwise;
    return a->status == KEEL_OK;
}

static bool append(automaton *a, item_list *list, item added) {
    return require(a, item_list_add(list, added), KEEL_ERROR_MEMORY);
}

static bool spend(automaton *a, size_t work) {
    return require(a, (a->work += work) <= AUTOMATON_MAX_WORK, KEEL_ERROR_LIMIT);
}

/* Empties the list. */
static set_id intern(automaton *a, item_list *list) {
    size_t count = a->sets.count;
    set_id id = DEAD;
    bool fits = count < MAX_SETS && a->sets.pool.count + list->count <= MAX_STORED_ITEMS;
    if (require(a, fits, KEEL_ERROR_LIMIT) &&
        require(a, RESERVE(a->moves, a->move_capacity, count + 1), KEEL_ERROR_MEMORY) &&
        require(a, sets_intern(&a->sets, list, &id), KEEL_ERROR_MEMORY) && id == count)
        memset(a->moves[id], 0xff, sizeof *a->moves);
    list->count = 0;
    return id;
}

/* Neighbouring nodes are visited together, so with one frame they share a cache line. */
static uint32_t *place_of(const automaton *a, item wanted) {
    uint32_t node = item_node(wanted);
    uint64_t line = mix_bits(item_of(node / 16, item_frame(wanted)));
    for (uint64_t hash = line * 16 + node % 16;; hash += 17) {
        uint32_t *place = &a->places[hash & (a->place_count - 1)];
        if (!*place || a->visited.items[*place - 1] == wanted) return place;
    }
}

static bool grow_places(automaton *a) {
    size_t count = MAX(2 * a->place_count, 256);
    uint32_t *places = NEW_ARRAY(uint32_t, count);
    if (!require(a, places != NULL, KEEL_ERROR_MEMORY)) {
        mem_free(places);
        return false;
    }
    mem_free(a->places);
    a->places = places;
    a->place_count = count;
    for (uint32_t i = 0; i < a->visited.count; i++) *place_of(a, a->visited.items[i]) = i + 1;
    return true;
}

static void visit(automaton *a, uint32_t node, set_id frame) {
    if (!spend(a, 1) || !a->g->nodes[node].viable) return;
    if (a->visited.count >= a->place_count / 2 && !grow_places(a)) return;
    uint32_t *place = place_of(a, item_of(node, frame));
    if (!*place && append(a, &a->visited, item_of(node, frame)))
        *place = (uint32_t)a->visited.count;
}

static void visit_set(automaton *a, set_id id) {
    size_t count;
    const item *items = set_items(&a->sets, id, &count);
    for (size_t i = 0; i < count; i++) visit(a, item_node(items[i]), item_frame(items[i]));
}

/* A call is kept as its item, below the rank of the rule that it calls. */
static void push_call(automaton *a, uint64_t rank, item caller) {
    item call = rank << CALL_ITEM_BITS | caller;
    if (!append(a, &a->calls, call)) return;
    item *heap = a->calls.items;
    size_t at = a->calls.count - 1;
    for (; at > 0 && heap[(at - 1) / 2] > call; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = call;
}

static item pop_call(item_list *calls) {
    item *heap = calls->items, first = heap[0], last = heap[--calls->count];
    size_t at = 0;
    for (size_t child = 1; child < calls->count; at = child, child = 2 * at + 1) {
        child += child + 1 < calls->count && heap[child + 1] < heap[child];
        if (last <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first & (((item)1 << CALL_ITEM_BITS) - 1);
}

static void expand_call(automaton *a, const grammar_node *node, item caller) {
    const grammar_rule *callee = &a->g->rules[node->operand];
    if (node->next == RETURN_NODE) {
        visit(a, callee->start, item_frame(caller));
        return;
    }
    push_call(a, callee->rank, caller);
    /* Going on at once lets every call of a rule be found before its frame is made. */
    if (a->g->nodes[callee->start].nullable) visit(a, node->next, item_frame(caller));
}

static void expand(automaton *a, item current) {
    const grammar_node *node = &a->g->nodes[item_node(current)];
    set_id frame = item_frame(current);
    if (node->kind == NODE_SPLIT) visit(a, node->operand, frame);
    if (node->kind == NODE_SPLIT || node->kind == NODE_EMPTY)
        visit(a, node->next, frame);
    else if (node->kind == NODE_CALL)
        expand_call(a, node, current);
    else if (node->kind == NODE_RETURN && frame != EMPTY_SET)
        visit_set(a, frame);
    else
        append(a, &a->result, current);
}

/* Enters the called rule of lowest rank, with one frame for all of its callers. */
static void enter_rule(automaton *a) {
    uint64_t rank = a->calls.items[0] >> CALL_ITEM_BITS;
    const grammar_node *node;
    do {
        item caller = pop_call(&a->calls);
        node = &a->g->nodes[item_node(caller)];
        append(a, &a->frame, item_of(node->next, item_frame(caller)));
    } while (a->calls.count && a->calls.items[0] >> CALL_ITEM_BITS == rank);
    visit(a, a->g->rules[node->operand].start, intern(a, &a->frame));
}

/* The state of all that follows from the visited items with no more text. */
static set_id finish_state(automaton *a) {
    for (size_t done = 0; a->status == KEEL_OK;) {
        if (done < a->visited.count)
            expand(a, a->visited.items[done++]);
        else if (a->calls.count)
            enter_rule(a);
        else
            break;
    }
    if (a->visited.count > a->place_count / 16) {
        memset(a->places, 0, a->place_count * sizeof *a->places);
        a->visited.count = 0;
    }
    /* Taking the items out in reverse leaves the table's runs whole. */
    for (; a->visited.count; a->visited.count--)
        *place_of(a, a->visited.items[a->visited.count - 1]) = 0;
    a->calls.count = 0;
    return intern(a, &a->result);
}

set_id automaton_open(automaton *a, const grammar *g) {
    a->g = g;
    intern(a, &a->result);
    visit(a, g->rules[ROOT_RULE].start, EMPTY_SET);
    return finish_state(a);
}

void automaton_close(automaton *a) {
    sets_free(&a->sets);
    mem_free(a->moves);
    mem_free(a->visited.items);
    mem_free(a->result.items);
    mem_free(a->frame.items);
    mem_free(a->places);
    mem_free(a->calls.items);
}

set_id automaton_await_triggers(automaton *a) {
    for (uint32_t i = 0; i < a->trigger_count; i++)
        append(a, &a->result, item_of(WAITING | i << 8, EMPTY_SET));
    return intern(a, &a->result);
}

static set_id move_while_waiting(automaton *a, set_id state, uint8_t byte) {
    size_t count;
    const item *items = set_items(&a->sets, state, &count);
    for (size_t i = 0; i < count; i++) {
        uint32_t progress = item_node(items[i]), seen = progress & 0xff;
        const automaton_trigger *trigger = &a->triggers[progress >> 8 & 0xff];
        if (trigger->text[seen] != byte) continue;
        if (seen + 1 == trigger->size) {
            a->result.count = 0;
            return trigger->after;
        }
        append(a, &a->result, item_of(progress + 1, EMPTY_SET));
    }
    return automaton_await_triggers(a);
}

/* Narrows `low` and `high` to the bytes around `byte` that have the same move. */
static set_id move_in_grammar(automaton *a, set_id state, int byte, int *low, int *high) {
    size_t count;
    const item *items = set_items(&a->sets, state, &count);
    if (!spend(a, count / 8)) return DEAD;
    for (size_t i = 0; i < count; i++) {
        const grammar_node *node = &a->g->nodes[item_node(items[i])];
        if (node->kind != NODE_BYTE) continue;
        bool above = byte > node->high, below = byte < node->low;
        if (!below) *low = MAX(*low, above ? node->high + 1 : node->low);
        if (!above) *high = MIN(*high, below ? node->low - 1 : node->high);
        if (!above && !below) visit(a, node->next, item_frame(items[i]));
    }
    return finish_state(a);
}

set_id automaton_learn_move(automaton *a, set_id state, uint8_t byte) {
    bool waiting = automaton_is_waiting(a, state);
    int low = waiting ? byte : 0, high = waiting ? byte : UINT8_MAX;
    set_id next =
        waiting ? move_while_waiting(a, state, byte) : move_in_grammar(a, state, byte, &low, &high);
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
        const grammar_node *node = &a->g->nodes[item_node(items[i])];
        if (node->operand == (uint32_t)token ? node->kind == NODE_TOKEN
                                             : node->kind == NODE_OTHER_TOKEN && !is_end)
            visit(a, node->next, item_frame(items[i]));
    }
    if (!a->visited.count) return after_text;
    visit_set(a, after_text);
    return finish_state(a);
}

bool automaton_is_waiting(const automaton *a, set_id state) {
    size_t count;
    const item *items = set_items(&a->sets, state, &count);
    return count && item_node(items[0]) & WAITING;
}

bool automaton_is_complete(const automaton *a, set_id state) {
    size_t count;
    const item *items = set_items(&a->sets, state, &count);
    return count && items[0] == item_of(RETURN_NODE, EMPTY_SET);
}

bool automaton_is_crowded(const automaton *a) {
    return a->sets.count > a->sets_after_collection + SPARE_SETS ||
           a->sets.pool.count > a->items_after_collection + SPARE_ITEMS;
}

void automaton_collect(automaton *a, set_id *live) {
    require(a, sets_collect(&a->sets, a->pinned, live), KEEL_ERROR_MEMORY);
    memset(a->moves, 0xff, a->sets.count * sizeof *a->moves);
    a->sets_after_collection = a->sets.count;
    a->items_after_collection = a->sets.pool.count;
}
