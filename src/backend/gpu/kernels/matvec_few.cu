#define MATVEC_TOKENS 8
#include "matvec.h"

KERNEL(matvec_few, product_arguments, MATVEC_FEW_THREADS, 2) {
    multiply_vectors(&a);
}
