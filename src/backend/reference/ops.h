/* The reference's operations, on host memory. */
#pragma once

#include "backend/backend.h"

bool reference_has(op_kind op);

/* A matmul's scratch has room for one row of its weight, as floats. */
keel_status reference_run_node(const schedule *plan, size_t index, device_memory scratch,
                               const symbol_sizes *sizes, keel_error *err);
