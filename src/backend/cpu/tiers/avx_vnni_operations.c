#include "backend/cpu/tiers/avx_vnni.h"

#include "backend/cpu/kernels/table.h"
