#include "backend/cpu/tiers/avx2.h"

#include "backend/cpu/kernels/table.h"
