#define MATVEC_TOKENS 1
#include "matvec.h"

KERNEL(matvec_one, product_arguments, MATVEC_ONE_THREADS, 1) {
    multiply_vectors(&a);
}
