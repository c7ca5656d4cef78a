/* The memory planner: packs temporaries and scratch into one buffer on each device. */
#pragma once

#include "plan/placement.h"

/* Gives memory in `arena` to the scratch of each step on device `place`, and to each temporary
 * there that is not hidden, and sets the arena's size. It changes no step or barrier. */
keel_status plan_arena(schedule *plan, const placement *where, size_t place, bool reuse,
                       device_buffer *arena, keel_error *err);
