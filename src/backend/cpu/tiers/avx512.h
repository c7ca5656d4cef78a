#pragma once

#define TIER_KERNELS avx512_kernels
#define TIER_PRODUCTS avx512_products
#define BF16_DOT 0
#include "backend/cpu/tiers/x86_512_vnni.h"
