/* Moves the latents from one time to the next, given the transformer's velocity. Each solver takes
 * one velocity a step. */
#pragma once

#include "music/acestep/request.h"

typedef struct {
    const ace_flow_settings *flow;
    uint64_t seed;
    size_t count, channels; /* floats in each array, and in one of its frames */
    float *latents;
    float *last, *before_last; /* zeroed at first; then the velocities of earlier steps */
} ace_solver;

/* Draws the first latents. Unless it is NULL, `source` is what the noise hides at that time. */
void ace_solver_start(ace_solver *s, const float *source);

/* Steps come in order, from zero. */
void ace_solver_step(ace_solver *s, size_t step, const float *velocity);
