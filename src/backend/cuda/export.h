/* CUDA's part of `keel kernels`. */
#pragma once

#include "backend/backend.h"

void cuda_list_targets(strbuf *names);
keel_status cuda_make_kernels(const kernel_order *order, keel_error *err);
