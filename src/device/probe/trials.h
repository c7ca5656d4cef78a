/* What a device must show before it is used. */
#pragma once

#include "device/probe/protocol.h"

typedef void stage_handler(probe_stage stage);

static inline void stay_in_stage(probe_stage stage) {
    (void)stage;
}

/* Compiles and replays a small quantized transformer layer, for prompts, a few tokens and one.
 * Results that differ from the reference's are KEEL_ERROR_NUMERIC. */
keel_status trial_prove(device *dev, device *reference, stage_handler *enter, keel_error *err);

/* Takes a bit 1 << op for the operation that is about to be tried, or zero if a device could not
 * do without it. */
typedef void suspect_handler(uint64_t ops);

/* The same for each other family of kernels: recurrent, sparse and latent layers, experts, audio.
 */
keel_status trial_families(device *dev, device *reference, stage_handler *enter,
                           suspect_handler *suspect, keel_error *err);

/* Replays a graph of a real model's length. Wrong results are KEEL_ERROR_NUMERIC. For STAGE_RUN its
 * steps are short, so a persistent kernel would take them. */
keel_status trial_replay(device *dev, probe_stage stage, stage_handler *enter, keel_error *err);

/* Times a prompt and its answer. `cpu` may be NULL. A speedup below 1 may be too high, and the cost
 * may then be infinite. */
keel_status trial_measure(device *dev, device *cpu, stage_handler *enter, device_speed *speed,
                          keel_error *err);

/* Times whole layers. The cost is the seconds of a step of one token, times those of four. Results
 * that vary are KEEL_ERROR_NUMERIC. */
keel_status trial_generate(device *dev, stage_handler *enter, double *cost, keel_error *err);
