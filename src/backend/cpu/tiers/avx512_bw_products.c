#include "backend/cpu/tiers/avx512_bw.h"

#include "backend/cpu/kernels/product_table.h"
