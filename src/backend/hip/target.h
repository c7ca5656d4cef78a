/* What keel makes of an AMD target: the tiers that it runs, and the traits of each. */
#pragma once

#include "backend/amd_targets.h"
#include "backend/gpu/device.h"

typedef struct {
    char id[64]; /* "gfx90a:sramecc+:xnack-" */
    gfx_version chip;
} hip_target;

/* False unless it is a chip's name, and then only features that the chip has, in order. The chip
 * need not be one that keel knows. */
bool hip_target_parse(const char *id, hip_target *target);

/* "plain", "dot" or "wmma" */
const char *hip_tier_name(int tier);

int hip_best_tier(gfx_version chip);

/* NULL names the best. Returns -1 if the chip has none by that name. */
int hip_tier_named(gfx_version chip, const char *name);

gpu_traits hip_traits(gfx_version chip, int tier, size_t processors);

/* Whether it is made only as part of a processor. ROCm 5 calls no GPU integrated. */
bool hip_chip_is_integrated(gfx_version chip);
