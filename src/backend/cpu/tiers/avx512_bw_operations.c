#include "backend/cpu/tiers/avx512_bw.h"

#include "backend/cpu/kernels/table.h"
