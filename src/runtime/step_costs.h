/* How long a step of so many generated tokens takes, learned from the steps that run.
 *
 *     seconds = scale * (1 + slope * (tokens - 1)) * bump[tokens]
 *
 * The scale drifts with the sequences' lengths and the machine's load. The bumps are the kernels'
 * tiles. They and the slope fade, so that a size that once seemed slow is tried again. */
#pragma once

#include "base/common.h"

enum { COST_SCALE, COST_SLOPE, COST_BUMPS, COST_FACTORS = COST_BUMPS + 48 };

typedef struct {
    double logs[COST_FACTORS]; /* of each factor over what is first expected */
    double covariance[COST_FACTORS][COST_FACTORS];
    size_t steps;
} step_costs;

void costs_init(step_costs *costs);
void costs_add(step_costs *costs, size_t tokens, double seconds);
double costs_seconds(const step_costs *costs, size_t tokens);
