/* The reference, and the CPU at every tier that this machine runs. KEEL_TEST_DEVICE=NAME[:VARIANT]
 * puts one GPU in the CPU's place, whether or not it passes the probe. NAME is as `keel devices`
 * gives it, such as cuda0; or "lavapipe", which runs under the validation layers or skips. */
#pragma once

#include "backend/backend.h"

device *open_device(const backend *owner, device_options options);
void close_device(device *dev);

/* Opens device `index` of the list, which starts with the reference. NULL past its end. */
device *open_listed_device(size_t index, int threads);

/* The same list, opened once with two threads, and never closed by the caller. */
device *listed_device(size_t index);

#define FOR_EACH_DEVICE(dev) \
    for (size_t dev##_index = 0; ((dev) = listed_device(dev##_index)); dev##_index++)
