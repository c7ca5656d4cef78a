#include "backend/cpu/tiers/avx512_bf16.h"

#include "backend/cpu/kernels/table.h"
