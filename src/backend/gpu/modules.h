/* The kernels that a device has loaded. They stay until it closes. */
#pragma once

#include "backend/gpu/step.h"

/* Sets each launch's function, and first loads those that are new. */
keel_status gpu_find_functions(gpu_device *gpu, listed_launch *launches, size_t count,
                               keel_error *err);

/* The same for the persistent kernel with these phases. */
keel_status gpu_find_persistent(gpu_device *gpu, const gpu_key_set *kinds, gpu_launch *launch,
                                keel_error *err);
