#include "common.h"

#if GPU_TIER != TIER_MATRIX
#define MATVEC_TOKENS 1
#include "tasks.h"

KERNEL(tasks_one, product_arguments,
       GPU_TIER == TIER_PLAIN ? MATVEC_PLAIN_THREADS : MATVEC_ONE_THREADS, 1) {
    multiply_vectors(&a);
}
#endif
