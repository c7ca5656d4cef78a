#include "runtime/hot_sizes.h"

/* With fewer slots than one for so many experts, few hits would repay the GPU's extra submits. */
enum { MOST_EXPERTS_PER_SLOT = 16 };

/* Lowers a GPU's slots if they are too many, or too few to be of use. */
static bool trim_slots(const tally *t, size_t place, uint64_t room, size_t *slots) {
    const hot_summary *hot = &t->choice.hot[place];
    uint64_t total = memory_total(&t->choice.on[place]);
    size_t before = *slots;
    *slots = hot->slots;
    if (*slots && total > room) *slots -= MIN(*slots, ceil_div(total - room, hot->slot_bytes));
    if (*slots * MOST_EXPERTS_PER_SLOT < hot->experts) *slots = 0;
    return *slots != before;
}

keel_status tally_with_hot_experts(const workload *work, engine_layout layout,
                                   const uint64_t *rooms, tally *counted, keel_error *err) {
    size_t gpus = work->devices->gpu_count, *slots = layout.share.expert_slots;
    tally plain;
    TRY(tally_layout(work, layout, &plain, err));
    /* One slot shows what each takes. */
    for (size_t g = 0; g < gpus; g++) slots[g] = 1;
    TRY(tally_layout(work, layout, counted, err));
    uint64_t most[MAX_PLACES];
    for (size_t place = 1; place <= gpus; place++) {
        const hot_summary *hot = &counted->choice.hot[place];
        uint64_t taken = memory_total(&plain.choice.on[place]);
        uint64_t spare = MIN(rooms[place] - MIN(rooms[place], taken), work->options->expert_cache);
        most[place] = taken + spare;
        slots[place - 1] = hot->layers ? MIN(spare / hot->slot_bytes, hot->experts) : 0;
    }
    for (bool trimmed = true; trimmed;) {
        TRY(tally_layout(work, layout, counted, err));
        trimmed = false;
        for (size_t place = 1; place <= gpus; place++)
            trimmed |= trim_slots(counted, place, most[place], &slots[place - 1]);
    }
    for (size_t place = 1; place <= gpus; place++)
        counted->choice.hot_bytes[place] =
            memory_total(&counted->choice.on[place]) - memory_total(&plain.choice.on[place]);
    return KEEL_OK;
}
