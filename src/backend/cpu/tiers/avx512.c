#define TIER_KERNELS avx512_kernels
#define BF16_DOT 0
#include "backend/cpu/tiers/x86_512_vnni.h"

#include "backend/cpu/kernels/table.h"
