#include "backend/cpu/tiers/avx512.h"

#include "backend/cpu/kernels/table.h"
