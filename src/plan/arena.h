/* The memory planner: packs temporaries and scratch into one buffer. */
#pragma once

#include "backend/schedule.h"
#include "base/error.h"

/* Gives memory in `arena` to each step's scratch and to each temporary that is not hidden, and
 * sets the arena's size. It changes no step or barrier. */
keel_status plan_arena(schedule *plan, bool reuse, device_buffer *arena, keel_error *err);
