/* A schedule that is not yet verified, and the buffers that are its own. */
#pragma once

#include "plan/executable.h"
#include "plan/verify.h"

/* It points into itself, so it must not be moved. */
typedef struct {
    const placement *where;
    schedule plan;
    /* Sizes; the homes name these until there are buffers. */
    device_buffer wanted[PLAN_BUFFERS][MAX_PLACES];
    buffer_set buffers[PLAN_BUFFERS];
    size_t largest_copy; /* in bytes */
} draft;

/* Fuses and plans memory, but takes none of a device's. Free the draft even if this fails. */
keel_status draft_plan(draft *d, const weight_set *weights, const plan_options *options,
                       keel_error *err);

/* Takes the buffers, and gives every value its real home. */
keel_status draft_allocate(draft *d, const weight_set *weights, const state_set *states,
                           keel_error *err);

void draft_free(draft *d);

/* Refuses a size above its bound. */
keel_status check_symbol_sizes(const graph *g, const symbol_sizes *sizes,
                               const symbol_sizes *bounds, keel_error *err);
