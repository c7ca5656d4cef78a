#include "device/probe/policy.h"

#include <math.h>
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

bool is_clearly_faster(device_speed a, device_speed b) {
    return a.cost > 0 && a.cost * 1.1 < b.cost;
}

bool has_rival_variant(const candidate *c) {
    return c->info.first_may_be_slower && c->variant == 0;
}

static bool is_layered(const candidate *c) {
    return c->info.standing == DRIVER_LAYERED;
}

/* Of those that reach a candidate's card and have not failed, the one to take if none is timed. */
static const candidate *first_choice(const candidate *all, size_t count, const candidate *c) {
    const candidate *first = NULL;
    for (const candidate *each = all; each < all + count; each++)
        if ((each == c || (each->proof != PROOF_FAILED && same_card(&each->info, &c->info))) &&
            (!first || is_layered(first) > is_layered(each)))
            first = each;
    return first;
}

/* One that has failed is not tried again while the first choice works. */
static bool challenges(const candidate *c, const candidate *first) {
    return c->info.backend == first->info.backend && c->info.backend->has_rival_drivers &&
           c->proof != PROOF_FAILED && !is_layered(c) && same_card(&c->info, &first->info) &&
           strcmp(c->info.driver_version, first->info.driver_version) != 0 &&
           !(c->proof == PROOF_NONE && isinf(c->speed.cost));
}

static bool is_in_a_race(const candidate *all, size_t count, const candidate *c) {
    const candidate *first = first_choice(all, count, c);
    for (const candidate *each = all; each < all + count; each++)
        if ((c == first || c == each) && challenges(each, first)) return true;
    return false;
}

const candidate *policy_twin(const candidate *all, size_t count, size_t index) {
    const candidate *first = first_choice(all, count, &all[index]), *best = first;
    for (const candidate *each = all; each < all + count; each++)
        if (challenges(each, first) && is_clearly_faster(each->speed, best->speed)) best = each;
    return best == &all[index] ? NULL : best;
}

/* Then a version that fails hides no card. */
static bool other_version_lists(const candidate *all, size_t count, const backend *owner) {
    for (const candidate *c = all; !owner->has_rival_drivers && c < all + count; c++)
        if (c->info.backend == owner && !c->is_unknown) return true;
    return false;
}

/* A second back end's view of a card keeps its place: vulkan0 is still the best Vulkan device. */
static rank rank_of(const candidate *all, size_t count, size_t index) {
    const device_info *info = &all[index].info;
    if (all[index].is_unknown)
        return other_version_lists(all, count, info->backend) ? RANK_DUPLICATE : RANK_UNKNOWN;
    if (info->kind == DEVICE_SOFTWARE) return RANK_SOFTWARE;
    for (size_t i = 0; i < index; i++)
        if (all[i].info.backend == info->backend && same_card(&all[i].info, info))
            return RANK_DUPLICATE;
    return info->kind == DEVICE_DISCRETE ? RANK_DISCRETE : RANK_INTEGRATED;
}

static void move_back(candidate *all, size_t from, size_t to) {
    candidate moved = all[from];
    memmove(all + to + 1, all + to, (from - to) * sizeof *all);
    all[to] = moved;
}

/* Drivers are found in the order of their names, which puts AMDVLK before RADV. */
static void put_usual_drivers_first(candidate *all, size_t count) {
    for (size_t next = 1; next < count; next++) {
        const device_info *info = &all[next].info;
        size_t place = 0;
        while (place < next &&
               !(all[place].info.backend == info->backend &&
                 all[place].info.standing > info->standing && same_card(&all[place].info, info)))
            place++;
        move_back(all, next, place);
    }
}

/* An insertion sort, which is stable, and never takes a duplicate past its twin, even where two
 * back ends disagree on a card's kind. */
void policy_arrange(candidate *all, size_t count) {
    put_usual_drivers_first(all, count);
    for (size_t next = 1; next < count; next++) {
        rank own = rank_of(all, count, next);
        size_t place = next;
        while (place && rank_of(all, count, place - 1) > own &&
               !same_card(&all[place - 1].info, &all[next].info))
            place--;
        move_back(all, next, place);
    }
    for (size_t i = 0; i < count; i++) {
        device_info *info = &all[i].info;
        int number = 0;
        for (size_t j = 0; j < i; j++) number += all[j].info.backend == info->backend;
        snprintf(info->name, sizeof info->name, "%s%d", info->backend->name, number);
    }
}

/* As if it were the only GPU. */
static device_verdict verdict_alone(const candidate *all, size_t count, size_t index) {
    const candidate *c = &all[index];
    if (c->proof == PROOF_FAILED) return VERDICT_FAILED;
    if (c->info.kind == DEVICE_SOFTWARE) return VERDICT_SOFTWARE;
    bool races = is_in_a_race(all, count, c), is_untimed = c->speed.cost == 0;
    if (!(races && is_untimed) && policy_twin(all, count, index)) return VERDICT_DUPLICATE;
    if (c->proof == PROOF_NONE) return VERDICT_NEEDS_PROOF;
    if (is_untimed && (races || has_rival_variant(c))) return VERDICT_NEEDS_SPEED;
    if (c->info.kind == DEVICE_DISCRETE) return VERDICT_CHOSEN;
    if (c->speed.speedup == 0) return VERDICT_NEEDS_SPEED;
    return c->speed.speedup > 1 ? VERDICT_CHOSEN : VERDICT_SLOWER;
}

static bool is_in_the_running(const candidate *c, device_kind kind) {
    return c->info.kind == kind &&
           (c->verdict == VERDICT_CHOSEN || c->verdict >= VERDICT_NEEDS_PROOF);
}

/* A layered driver may give a card no address, and a UUID of its own, as dozen does. So any other
 * driver's GPU may be the same card, unless that one is integrated and this one is not. */
static bool gives_way(const candidate *all, size_t count, const candidate *layered) {
    device_kind kind = layered->info.kind;
    if (!is_in_the_running(layered, kind)) return false;
    for (const candidate *c = all; c < all + count; c++)
        if (is_in_the_running(c, kind) && !same_driver(&c->info, &layered->info) &&
            (!is_layered(c) || c < layered))
            return true;
    return false;
}

void policy_judge(candidate *all, size_t count) {
    bool has_discrete = false;
    const candidate *fastest = NULL;
    for (size_t i = 0; i < count; i++) {
        all[i].verdict = verdict_alone(all, count, i);
    }
    for (candidate *c = all; c < all + count; c++)
        if (is_layered(c) && gives_way(all, count, c)) c->verdict = VERDICT_SPARE;
    for (const candidate *c = all; c < all + count; c++) {
        has_discrete |= is_in_the_running(c, DEVICE_DISCRETE);
        if (c->verdict == VERDICT_CHOSEN && (!fastest || c->speed.speedup > fastest->speed.speedup))
            fastest = c;
    }
    /* Integrated GPUs share one memory, so a second would add nothing. */
    for (candidate *c = all; c < all + count; c++)
        if (is_in_the_running(c, DEVICE_INTEGRATED) &&
            (has_discrete || (c->verdict == VERDICT_CHOSEN && c != fastest)))
            c->verdict = VERDICT_SPARE;
}
