#include "runtime/state_slots.h"

#include "base/alloc.h"

void slots_choose(forward_shape *shape, size_t depth, size_t snapshots) {
    /* Every sequence may need a second slot in one step. Snapshots give way when they do. */
    shape->state_slots = shape->sequences + MAX(shape->sequences, snapshots + 1);
    shape->log_rows = 2 * shape->sequences * depth;
}

bool slots_init(state_slots *states, const forward_shape *shape) {
    *states = (state_slots){.sequences = NEW_ARRAY(sequence_state, shape->sequences),
                            .depth = shape->log_rows / shape->sequences / 2};
    if (!states->sequences) return false;
    for (size_t i = 0; i < shape->sequences; i++)
        states->sequences[i] = (sequence_state){.slot = NO_PAGE, .next = NO_PAGE};
    return page_pool_init(&states->slots, shape->state_slots);
}

void slots_free(state_slots *states) {
    page_pool_free(&states->slots);
    mem_free(states->sequences);
}

/* A replay writes in place, so only a slot that nothing else holds may have one. */
bool slots_need_one(const state_slots *states, size_t sequence, size_t count) {
    int32_t slot = states->sequences[sequence].slot;
    return count > states->depth || slot == NO_PAGE || states->slots.pages[slot].holders > 1;
}

void slots_reserve(state_slots *states, size_t sequence, size_t count) {
    if (!slots_need_one(states, sequence, count)) return;
    sequence_state *s = &states->sequences[sequence];
    s->next = page_take(&states->slots);
    s->saved = count > states->depth ? count : 1;
}

void slots_describe(const state_slots *states, size_t sequence, size_t first_row, size_t count,
                    recurrent_run *run, recurrent_mark *marks) {
    const sequence_state *s = &states->sequences[sequence];
    int32_t read = (int32_t)((2 * sequence + s->half) * states->depth);
    int32_t log = (int32_t)((2 * sequence + !s->half) * states->depth);
    *run = (recurrent_run){(int32_t)first_row, (int32_t)count, s->slot, read, (int32_t)s->replay};
    for (size_t i = 0; i < count; i++)
        marks[i] = (recurrent_mark){i + 1 == s->saved ? s->next : -1, i >= s->saved ? log++ : -1};
}

static void let_go(state_slots *states, int32_t *slot) {
    if (*slot != NO_PAGE) page_release(&states->slots, *slot, false);
    *slot = NO_PAGE;
}

size_t slots_accept(state_slots *states, size_t sequence, size_t count) {
    sequence_state *s = &states->sequences[sequence];
    if (count < s->saved) count = 0;
    if (count) {
        if (s->next != NO_PAGE) {
            let_go(states, &s->slot);
            page_hold(&states->slots, s->slot = s->next);
        }
        s->replay = count - s->saved;
        s->half = !s->half;
    }
    let_go(states, &s->next);
    s->saved = 0;
    return count;
}

void slots_restart(state_slots *states, size_t sequence, int32_t slot) {
    sequence_state *s = &states->sequences[sequence];
    let_go(states, &s->slot);
    let_go(states, &s->next);
    *s = (sequence_state){.slot = slot, .next = NO_PAGE};
    if (slot != NO_PAGE) page_hold(&states->slots, slot);
}
