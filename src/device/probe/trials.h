/* What a device must show before it is used. */
#pragma once

#include "device/probe/protocol.h"

typedef void stage_handler(probe_stage stage);

/* Compiles and replays a small quantized transformer layer, for prompts, a few tokens and one.
 * Results that differ from the reference's are KEEL_ERROR_NUMERIC. */
keel_status trial_prove(device *dev, device *reference, stage_handler *enter, keel_error *err);

/* Replays a graph of a real model's length. Wrong results are KEEL_ERROR_NUMERIC. */
keel_status trial_replay(device *dev, stage_handler *enter, keel_error *err);

/* Times a prompt and its answer. `cpu` may be NULL. A speedup below 1 may be too high, and the cost
 * may then be infinite. */
keel_status trial_measure(device *dev, device *cpu, stage_handler *enter, device_speed *speed,
                          keel_error *err);
