#include "text/grammar/readings.h"

#include "base/alloc.h"

/* Frames can share their parts, so that joining all of them would take exponential time. */
enum { NEW_SET_STEPS = 8, MAX_JOINS = 24, MAX_BLURS = 256 };

void automaton_start_set(automaton *a, set_id id) {
    memset(a->moves[id], 0xff, sizeof *a->moves);
    a->traits[id] = 0;
    size_t count;
    const item *items = set_items(&a->sets, id, &count);
    for (size_t i = 0; a->g->traits && i < count; i++) {
        const grammar_node *node = &a->g->nodes[items[i].node];
        if (node->kind == NODE_TRAIT) a->traits[id] |= (uint8_t)node->operand;
    }
}

/* The list is sorted. */
static set_id store(automaton *a, item_list *list) {
    size_t count = a->sets.count;
    set_id id = DEAD;
    bool fits = count < MAX_SETS && a->sets.pool.count + list->count <= MAX_STORED_ITEMS;
    if (automaton_spend(a, list->count) && automaton_require(a, fits, KEEL_ERROR_LIMIT) &&
        automaton_require(a,
                          RESERVE(a->moves, a->move_capacity, count + 1) &&
                              RESERVE(a->traits, a->trait_capacity, count + 1) &&
                              sets_intern(&a->sets, list, &id),
                          KEEL_ERROR_MEMORY) &&
        id == count) {
        automaton_start_set(a, id);
        a->work += NEW_SET_STEPS;
    }
    list->count = 0;
    return id;
}

/* Sorts the list, and joins the counts that touch. Returns whether a node has several frames. */
static bool merge_counts(item_list *list) {
    item_list_sort(list, false);
    bool frames_differ = false;
    size_t kept = MIN(list->count, 1);
    for (size_t i = 1; i < list->count; i++) {
        item next = list->items[i], *last = &list->items[kept - 1];
        if (item_place(next) == item_place(*last) && next.least <= (uint64_t)last->most + 1) {
            last->most = MAX(last->most, next.most);
            continue;
        }
        frames_differ |= next.node == last->node && next.frame != last->frame;
        list->items[kept++] = next;
    }
    list->count = kept;
    return frames_differ;
}

static set_id intern(automaton *a, item_list *list, size_t depth);

static set_id join_frames(automaton *a, const item *readings, size_t count, size_t depth) {
    item_list *all = &a->merged[depth];
    a->joins_left--;
    for (size_t i = 0, size; i < count; i++) {
        const item *items = set_items(&a->sets, readings[i].frame, &size);
        /* The root's frame is empty, and stands for the end of the text. */
        if (!size) automaton_append(a, all, (item){.node = RETURN_NODE});
        for (size_t k = 0; k < size && automaton_spend(a, 1); k++)
            automaton_append(a, all, items[k]);
    }
    return intern(a, all, depth + 1);
}

/* How many items from `first` on differ only in their frames. */
static size_t run_size(const item_list *list, size_t first) {
    const item *items = list->items + first;
    size_t count = 0;
    while (first + count < list->count && items[count].node == items->node &&
           items[count].seen == items->seen && item_counts(items[count]) == item_counts(*items))
        count++;
    return count;
}

static void merge_frames(automaton *a, item_list *list, size_t depth) {
    item_list_sort(list, true);
    set_id joined = EMPTY_SET;
    bool is_known = false; /* the nodes of one rule mostly have the same frames */
    for (size_t first = 0, count; first < list->count; first += count) {
        item *run = list->items + first;
        count = run_size(list, first);
        if (count == 1) continue;
        if (!is_known && !a->joins_left) continue;
        if (!is_known) joined = join_frames(a, run, count, depth);
        is_known = run_size(list, first + count) == count;
        for (size_t i = 0; i < count; i++) {
            is_known = is_known && run[i].frame == run[count + i].frame;
            run[i].frame = joined;
        }
    }
}

static set_id intern(automaton *a, item_list *list, size_t depth) {
    if (merge_counts(list) && depth < MAX_MERGE_DEPTH && automaton_spend(a, 2 * list->count)) {
        merge_frames(a, list, depth);
        merge_counts(list);
    }
    return store(a, list);
}

set_id automaton_intern(automaton *a, item_list *list) {
    a->joins_left = MAX_JOINS;
    return intern(a, list, 0);
}

static set_id blur(automaton *a, set_id id, uint32_t horizon, size_t depth) {
    if (id == EMPTY_SET || depth == MAX_MERGE_DEPTH) return id;
    item_list *list = &a->blurred[depth];
    size_t count;
    set_items(&a->sets, id, &count);
    set_id frame = EMPTY_SET, blurred_frame = EMPTY_SET;
    for (size_t i = 0; i < count && automaton_spend(a, 1); i++) {
        item each = set_items(&a->sets, id, &count)[i];
        if (each.frame != frame && a->blurs_left) {
            a->blurs_left--;
            frame = each.frame;
            blurred_frame = blur(a, frame, horizon, depth + 1);
        }
        if (each.frame == frame) each.frame = blurred_frame;
        if (each.most > horizon + a->g->largest_spend) each.most = UNBOUNDED;
        if (each.least > horizon) each.least = each.most = UNBOUNDED;
        automaton_append(a, list, each);
    }
    return automaton_intern(a, list);
}

set_id automaton_blur(automaton *a, set_id state, uint32_t horizon) {
    a->blurs_left = MAX_BLURS;
    return blur(a, state, horizon, 0);
}

bool members_has(const automaton *a, set_id seen, uint32_t member) {
    size_t low = 0, high;
    const item *members = set_items(&a->sets, seen, &high);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (members[middle].least == member) return true;
        if (members[middle].least < member)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

set_id members_with(automaton *a, set_id seen, uint32_t member) {
    size_t count, at = 0;
    const item *members = set_items(&a->sets, seen, &count);
    for (; at < count && members[at].least < member; at++)
        automaton_append(a, &a->frame, members[at]);
    automaton_append(a, &a->frame, (item){.least = member});
    for (; at < count; at++) automaton_append(a, &a->frame, members[at]);
    return store(a, &a->frame);
}

uint32_t members_count_required(automaton *a, set_id seen) {
    size_t count;
    const item *members = set_items(&a->sets, seen, &count);
    uint32_t required = 0;
    for (size_t i = 0; i < count; i++) required += members[i].least & REQUIRED_MEMBER;
    automaton_spend(a, count / 8);
    return required;
}

bool members_remain(automaton *a, set_id seen, uint32_t choices) {
    const grammar_node *nodes = a->g->nodes;
    for (; nodes[choices].kind == NODE_SPLIT && automaton_spend(a, 1);
         choices = nodes[choices].next) {
        const grammar_node *member = &nodes[nodes[choices].operand];
        if (member->viable &&
            (member->kind != NODE_UNSEEN || !members_has(a, seen, member->operand)))
            return true;
    }
    return false;
}
