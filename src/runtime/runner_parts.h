/* What the files behind runner.h share. */
#pragma once

#include "runtime/runner.h"

/* The weights as they are placed, counted but not loaded. */
keel_status runner_count_weights(const runner *run, weight_set **weights, keel_error *err);
