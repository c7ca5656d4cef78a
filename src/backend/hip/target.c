#include "backend/hip/target.h"

#include <stdio.h>

/* With a larger head, attend_tiles.cu would need more than a thread's 256 registers. */
enum { TILED_HEAD = 128 };

static const char *past_feature(const char *at, const char *feature) {
    size_t size = strlen(feature);
    bool is_there = strncmp(at, feature, size) == 0 && (at[size] == '+' || at[size] == '-');
    return is_there ? at + size + 1 : at;
}

bool hip_target_parse(const char *id, hip_target *target) {
    slice name = {id, strcspn(id, ":")};
    if (!gfx_parse_name(name, &target->chip)) return false;
    bool may_have_any = !gfx_is_known(target->chip);
    const char *rest = id + name.size;
    if (may_have_any || gfx_has_sramecc(target->chip)) rest = past_feature(rest, ":sramecc");
    if (may_have_any || gfx_has_xnack(target->chip)) rest = past_feature(rest, ":xnack");
    snprintf(target->id, sizeof target->id, "%s", id);
    return !*rest;
}

const char *hip_tier_name(int tier) {
    return tier == TIER_MATRIX ? "wmma" : tier == TIER_DOT ? "dot" : "plain";
}

/* Other members of gfx11 and gfx12 have other matrix instructions. */
int hip_best_tier(gfx_version chip) {
    if (chip.major == 11 && (chip.minor == 0 || chip.minor == 5)) return TIER_MATRIX;
    if (chip.major == 12 && chip.minor == 0) return TIER_MATRIX;
    if (chip.major == 10 && chip.minor == 1)
        return chip.stepping == 1 || chip.stepping == 2 ? TIER_DOT : TIER_PLAIN;
    if (chip.major == 9 && chip.minor == 0)
        return chip.stepping == 6 || chip.stepping == 8 || chip.stepping == 10 ? TIER_DOT
                                                                               : TIER_PLAIN;
    return chip.major >= 9 ? TIER_DOT : TIER_PLAIN;
}

int hip_tier_named(gfx_version chip, const char *name) {
    int tier = hip_best_tier(chip);
    while (name && tier >= 0 && strcmp(name, hip_tier_name(tier)) != 0) tier--;
    return tier;
}

gpu_traits hip_traits(gfx_version chip, int tier, size_t processors) {
    return (gpu_traits){.tier = tier,
                        .processors = MAX(processors, 1),
                        .tiled_head_size = tier == TIER_MATRIX ? TILED_HEAD : 0,
                        .has_waves_of_64 = chip.major < 10};
}

bool hip_chip_is_integrated(gfx_version chip) {
    static const gfx_version chips[] = {{8, 0, 1},  {8, 1, 0},  {9, 0, 2},  {9, 0, 9},  {9, 0, 12},
                                        {10, 1, 3}, {10, 3, 3}, {10, 3, 5}, {10, 3, 6}, {11, 0, 3}};
    for (size_t i = 0; i < COUNT_OF(chips); i++)
        if (gfx_equal(chips[i], chip)) return true;
    return chip.major == 11 && chip.minor == 5;
}
