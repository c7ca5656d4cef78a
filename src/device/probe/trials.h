/* What a device must show before it is used. */
#pragma once

#include "device/probe/protocol.h"

typedef void stage_handler(probe_stage stage);

/* Compiles and replays a small quantized transformer layer, for prompts, a few tokens and one.
 * Results that differ from the reference's are KEEL_ERROR_NUMERIC. */
keel_status trial_prove(device *dev, device *reference, stage_handler *enter, keel_error *err);

/* How many times faster than the CPU the device gets through a prompt and its answer. Below 1, the
 * figure may be too high. */
keel_status trial_measure(device *dev, device *cpu, stage_handler *enter, double *speedup,
                          keel_error *err);
