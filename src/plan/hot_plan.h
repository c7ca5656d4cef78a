/* Runs the layers of a cache of experts (plan/hot_experts.h) for one plan of the resident graph. */
#pragma once

#include "plan/executable.h"

typedef struct hot_plan hot_plan;

/* Whether a plan uses the cache: there is one, and the plan is for a few tokens. */
bool hot_plan_applies(const weight_set *resident, const symbol_sizes *bounds);

/* These are as for an executable, and need a plan to which the cache applies. */
keel_status hot_plan_add_bytes(const weight_set *resident, const symbol_sizes *bounds,
                               size_t bytes[MAX_PLACES], keel_error *err);
keel_status hot_plan_reserve(const weight_set *resident, const schedule *outer, hot_plan **made,
                             keel_error *err);
keel_status hot_plan_compile(hot_plan *plan, keel_error *err);
void hot_plan_free(hot_plan *plan); /* NULL does nothing; free it even if reserving failed */

/* Does the work that the nodes of layer `index` of the cache have in the outer plan. */
keel_status hot_plan_run(hot_plan *p, size_t index, const symbol_sizes *sizes, keel_error *err);
