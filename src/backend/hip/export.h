/* HIP's part of `keel kernels`. */
#pragma once

#include "backend/backend.h"

void hip_list_targets(strbuf *names);
keel_status hip_make_kernels(const kernel_order *order, keel_error *err);
