#define MATVEC_TOKENS 1
#include "matvec.h"

KERNEL(matvec_one, product_arguments,
       GPU_TIER == TIER_PLAIN ? MATVEC_PLAIN_THREADS : MATVEC_ONE_THREADS, 1) {
    multiply_vectors(&a);
}
