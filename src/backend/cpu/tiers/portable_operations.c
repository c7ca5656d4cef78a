#include "backend/cpu/tiers/portable.h"

#include "backend/cpu/kernels/table.h"
