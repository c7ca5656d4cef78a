/* Weights on the device, in the planes that kernels/weights.h reads. */
#pragma once

#include "backend/gpu/step.h"
#include "backend/planes.h"

/* Sets the five constants from `first`. */
void gpu_set_scheme(gpu_kernel_key *key, int first, tensor_type type);

/* Sets gpu->lattices, the first time that a graph has a weight of such a type. */
keel_status gpu_load_lattices(gpu_device *gpu, const graph *g, keel_error *err);

/* All but the result, the addend and the blocks. */
gpu_product gpu_product_of(const launch_list *list, value_id weight);
