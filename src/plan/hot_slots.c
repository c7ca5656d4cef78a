#include "plan/hot_slots.h"

#include "base/alloc.h"

enum { HALF_LIFE_TOKENS = 512 };

/* Loading an expert costs as much as many uses on the CPU, so chance alone must not cause it. */
enum { LEAST_RATIO = 2, LEAST_LEAD = 8 };

bool hot_slots_init(hot_slots *slots, size_t count, size_t experts) {
    *slots = (hot_slots){.count = count,
                         .experts = experts,
                         .held = NEW_ARRAY(int32_t, count),
                         .uses = NEW_ARRAY(uint32_t, experts)};
    for (size_t i = 0; slots->held && i < count; i++) slots->held[i] = (int32_t)i;
    return slots->held && slots->uses;
}

void hot_slots_free(hot_slots *slots) {
    mem_free(slots->held);
    mem_free(slots->uses);
}

int32_t hot_slot_of(const hot_slots *slots, int32_t expert) {
    for (size_t i = 0; i < slots->count; i++)
        if (slots->held[i] == expert) return (int32_t)i;
    return NO_SLOT;
}

void hot_slots_count(hot_slots *slots, const int32_t *ids, size_t tokens, size_t choices) {
    for (size_t i = 0; i < tokens * choices; i++) slots->uses[ids[i]]++;
    slots->tokens += tokens;
    if (slots->tokens < HALF_LIFE_TOKENS) return;
    slots->tokens = 0;
    for (size_t i = 0; i < slots->experts; i++) slots->uses[i] /= 2;
}

static uint32_t uses_in(const hot_slots *slots, size_t slot) {
    return slots->held[slot] == NO_EXPERT ? 0 : slots->uses[slots->held[slot]];
}

bool hot_slots_propose(const hot_slots *slots, int32_t *slot, int32_t *expert) {
    size_t coldest = 0;
    for (size_t i = 1; i < slots->count; i++)
        if (uses_in(slots, i) < uses_in(slots, coldest)) coldest = i;
    *slot = (int32_t)coldest;
    *expert = NO_EXPERT;
    uint32_t most = LEAST_RATIO * uses_in(slots, coldest) + LEAST_LEAD;
    for (int32_t each = 0; (size_t)each < slots->experts; each++)
        if (slots->uses[each] > most && hot_slot_of(slots, each) == NO_SLOT)
            most = slots->uses[ *expert = each];
    return *expert != NO_EXPERT;
}
