/* The shaders' SPIR-V, which cmake/vulkan.cmake makes from the files in shaders/. */
#pragma once

#include "backend/vulkan/shaders/interface.h"
#include "base/common.h"

/* Each is named after its file. */
typedef enum {
    SHADER_ATTENTION,
    SHADER_ATTENTION_MATRIX,
    SHADER_ATTENTION_TILES,
    SHADER_CAUSAL_CONV,
    SHADER_COMBINE,
    SHADER_CONV,
    SHADER_GATHER,
    SHADER_HADAMARD,
    SHADER_HEADS,
    SHADER_LAYER_NORM,
    SHADER_MAP,
    SHADER_MATMUL,
    SHADER_MATMUL_DOT,
    SHADER_MATMUL_MATRIX,
    SHADER_MATVEC,
    SHADER_MATVEC_DOT,
    SHADER_NORM,
    SHADER_POINTWISE,
    SHADER_REDUCE,
    SHADER_ROUND,
    SHADER_ROUTE,
    SHADER_SCAN,
    SHADER_SHORT_CONV,
    SHADER_TOP_BLOCKS,
    SHADER_TOP_K,
    SHADER_COUNT
} shader_id;

typedef struct {
    const char *name;
    const uint32_t *words; /* NULL if the build's compiler could not make it */
    size_t bytes;
} shader_code;

extern const shader_code vulkan_shaders[SHADER_COUNT];
