#include "common.h"

#if GPU_TIER != TIER_MATRIX
#define MATVEC_TOKENS (TASK_TOKENS + 0)
#include "tasks.h"

KERNEL(tasks_few, product_arguments, MATVEC_FEW_THREADS, GPU_TIER == TIER_PLAIN ? 1 : 2) {
    multiply_vectors(&a);
}
#endif
