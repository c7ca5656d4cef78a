/* AMD's GPUs through ROCm's HIP runtime, with kernels that hiprtc compiles for the chip at hand. */
#pragma once

#include "backend/backend.h"

extern const backend hip_backend;

/* In a helper: compiles a kernel for the parent. False if that is not what the parent asks. */
bool hip_serve_compiler(void);
