#include "device/probe/policy.h"

#include <string.h>

/* An unknown device may be the user's best, so it comes before those that would otherwise inherit
 * its name, and with that name the work meant for it. */
typedef enum { RANK_DISCRETE, RANK_UNKNOWN, RANK_INTEGRATED, RANK_DUPLICATE, RANK_SOFTWARE } rank;

static bool equal_and_known(const char *a, const char *b) {
    return a[0] && strcmp(a, b) == 0;
}

bool same_driver(const device_info *a, const device_info *b) {
    return a->backend == b->backend && strcmp(a->driver.library, b->driver.library) == 0 &&
           strcmp(a->driver.manifest, b->driver.manifest) == 0;
}

bool same_card(const device_info *a, const device_info *b) {
    bool one_driver = a->backend == b->backend && strcmp(a->driver.library, b->driver.library) == 0;
    if (one_driver && a->index != b->index) return false;
    return equal_and_known(a->uuid, b->uuid) || equal_and_known(a->pci_address, b->pci_address);
}

const candidate *policy_twin(const candidate *all, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (all[i].proof != PROOF_FAILED && same_card(&all[i].info, &all[index].info))
            return &all[i];
    return NULL;
}

/* A second back end's view of a card keeps its place: vulkan0 is still the best Vulkan device. */
static rank rank_of(const candidate *all, size_t index) {
    const device_info *info = &all[index].info;
    if (all[index].is_unknown) return RANK_UNKNOWN;
    if (info->kind == DEVICE_SOFTWARE) return RANK_SOFTWARE;
    for (size_t i = 0; i < index; i++)
        if (all[i].info.backend == info->backend && same_card(&all[i].info, info))
            return RANK_DUPLICATE;
    return info->kind == DEVICE_DISCRETE ? RANK_DISCRETE : RANK_INTEGRATED;
}

/* An insertion sort, which is stable, and never takes a duplicate past its twin, even where two
 * back ends disagree on a card's kind. */
void policy_arrange(candidate *all, size_t count) {
    for (size_t next = 1; next < count; next++) {
        rank own = rank_of(all, next);
        size_t place = next;
        while (place && rank_of(all, place - 1) > own &&
               !same_card(&all[place - 1].info, &all[next].info))
            place--;
        candidate moved = all[next];
        memmove(all + place + 1, all + place, (next - place) * sizeof *all);
        all[place] = moved;
    }
    for (size_t i = 0; i < count; i++) {
        device_info *info = &all[i].info;
        int number = 0;
        for (size_t j = 0; j < i; j++) number += all[j].info.backend == info->backend;
        snprintf(info->name, sizeof info->name, "%s%d", info->backend->name, number);
    }
}

/* As if it were the only GPU. */
static device_verdict verdict_alone(const candidate *all, size_t index) {
    const candidate *c = &all[index];
    if (c->proof == PROOF_FAILED) return VERDICT_FAILED;
    if (c->info.kind == DEVICE_SOFTWARE) return VERDICT_SOFTWARE;
    if (policy_twin(all, index)) return VERDICT_DUPLICATE;
    if (c->proof == PROOF_NONE) return VERDICT_NEEDS_PROOF;
    if (c->info.kind == DEVICE_DISCRETE) return VERDICT_CHOSEN;
    if (c->speedup == 0) return VERDICT_NEEDS_SPEED;
    return c->speedup > 1 ? VERDICT_CHOSEN : VERDICT_SLOWER;
}

static bool is_in_the_running(const candidate *c, device_kind kind) {
    return c->info.kind == kind &&
           (c->verdict == VERDICT_CHOSEN || c->verdict >= VERDICT_NEEDS_PROOF);
}

void policy_judge(candidate *all, size_t count) {
    bool has_discrete = false;
    const candidate *fastest = NULL;
    for (size_t i = 0; i < count; i++) {
        candidate *c = &all[i];
        c->verdict = verdict_alone(all, i);
        has_discrete |= is_in_the_running(c, DEVICE_DISCRETE);
        if (c->verdict == VERDICT_CHOSEN && (!fastest || c->speedup > fastest->speedup))
            fastest = c;
    }
    /* Integrated GPUs share one memory, so a second would add nothing. */
    for (candidate *c = all; c < all + count; c++)
        if (is_in_the_running(c, DEVICE_INTEGRATED) &&
            (has_discrete || (c->verdict == VERDICT_CHOSEN && c != fastest)))
            c->verdict = VERDICT_SPARE;
}
