/* Proves that a schedule computes its graph, on every run and at all sizes within its bounds. It
 * shares no code with the planner, and trusts only the graph and what an offer says of its kernel.
 */
#pragma once

#include "plan/states.h"
#include "plan/weights.h"

/* A plan's own buffers. Inputs and outputs lie apart from the arena, so that no reuse can reach
 * them. */
enum { BUFFER_PORTS, BUFFER_ARENA, PLAN_BUFFERS };

/* A schedule that is not sound is KEEL_ERROR_INTERNAL. */
keel_status verify_schedule(const schedule *plan, const buffer_set own[PLAN_BUFFERS],
                            const weight_set *weights, const state_set *states,
                            verified_schedule **verified, keel_error *err);
