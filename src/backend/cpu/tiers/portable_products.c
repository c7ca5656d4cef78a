#include "backend/cpu/tiers/portable.h"

#include "backend/cpu/kernels/product_table.h"
