#include "backend/cpu/tiers/avx512.h"

#include "backend/cpu/kernels/product_table.h"
