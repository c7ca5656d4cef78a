#include "backend/cpu/tiers/avx2.h"

#include "backend/cpu/kernels/product_table.h"
