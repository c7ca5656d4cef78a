/* Shares a model's layers among ranks. Rank 1 has the first, and rank 0 the last and the output. */
#pragma once

#include "runtime/engine.h"

/* Memory is in bytes, and speed as measure_speed gives it. A rank fills its GPUs first. */
typedef struct {
    uint64_t gpu_room, cpu_room;
    double gpu_speed, cpu_speed;
    uint64_t hardware; /* a stamp of its devices' descriptions, with the number of threads */
} rank_power;

static inline size_t rank_of_stage(size_t stage, size_t ranks) {
    return (stage + 1) % ranks;
}

/* Makes the stages take equal times, as far as their memory allows. `parts` is NULL, or has for
 * each rank its part of the layers, which then counts alone. `stages` is by rank too. */
keel_status share_layers(const model *m, const engine_options *options, const rank_power *powers,
                         const double *parts, size_t ranks, stage_range *stages, keel_error *err);
