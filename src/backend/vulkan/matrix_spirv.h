/* Older shader compilers know only NVIDIA's cooperative matrices. The two SPIR-V extensions differ
 * in their numbers and the order of operands, so a module is turned from one to the other here. */
#pragma once

#include "backend/vulkan/shaders.h"

/* The module with SPV_KHR_cooperative_matrix in place of SPV_NV_cooperative_matrix. Its products
 * are of signed integers, and their depth is CONSTANT_MATRIX_K. NULL if out of memory; free it with
 * mem_free. */
uint32_t *matrix_spirv_translate(const shader_code *code, size_t *bytes);
