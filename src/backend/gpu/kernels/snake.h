/* Snake, for four columns at a time. */
#pragma once

#include "common.h"

DEVICE void apply_snake(const float *frequencies, const float *gains, float *values) {
    UNROLL
    for (int i = 0; i < 4; i++) values[i] = snake_of(values[i], frequencies[i], gains[i]);
}
