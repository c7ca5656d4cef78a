#include "backend/cpu/tiers/neon.h"

#include "backend/cpu/kernels/table.h"
