#include "backend/gpu/kernel_key.h"

const char *gpu_function_name(gpu_kernel_id id) {
#define FUNCTION_NAME(id, name) "keel_" #name,
    static const char *const names[] = {GPU_KERNELS(FUNCTION_NAME)};
    return names[id];
}
