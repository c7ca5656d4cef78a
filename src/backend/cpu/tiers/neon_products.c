#include "backend/cpu/tiers/neon.h"

#include "backend/cpu/kernels/product_table.h"
