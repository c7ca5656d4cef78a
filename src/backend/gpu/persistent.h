/* A program of short launches can run as the phases of one; see kernels/persistent.cu. */
#pragma once

#include "backend/gpu/step.h"

/* The traits to list phases with. */
static inline gpu_traits gpu_phase_traits(gpu_traits traits) {
    traits.lists_phases = true;
    return traits;
}

bool gpu_is_phase(const gpu_traits *traits, const listed_launch *launch);

/* Makes the one launch that does the work of all the list's. `*table` is device memory that it
 * reads, for the caller to release; it stays zero if they cannot all be phases. */
keel_status gpu_join_phases(gpu_device *gpu, const launch_list *list, gpu_launch *joined,
                            gpu_pointer *table, keel_error *err);
