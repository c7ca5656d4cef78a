/* Maps a checkpoint's tensors to GGUF's names and layouts. */
#pragma once

#include "hub/convert/config.h"
#include "hub/convert/safetensors.h"
#include "hub/convert/stream.h"

/* Every tensor that the config implies must be there with its shape, and no other. The plan points
 * into `stored` and into `*rope_divisors`, which the caller frees, even after a failure. */
keel_status weights_plan(const checkpoint_config *config, safetensors *stored, tensor_plan *plan,
                         float **rope_divisors, keel_error *err);
