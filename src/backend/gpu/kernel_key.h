/* What names one piece of GPU code: a source file, and the constants that specialize it. */
#pragma once

#include "backend/gpu/kernels/interface.h"
#include "base/common.h"

/* X(id, name): kernels/NAME.cu defines the function keel_NAME. */
#define GPU_KERNELS(X)                     \
    X(KERNEL_MATVEC_ONE, matvec_one)       \
    X(KERNEL_MATVEC_FEW, matvec_few)       \
    X(KERNEL_TASKS_ONE, tasks_one)         \
    X(KERNEL_TASKS_FEW, tasks_few)         \
    X(KERNEL_STAGE, stage)                 \
    X(KERNEL_ROUTE, route)                 \
    X(KERNEL_TILES_BYTES, tiles_bytes)     \
    X(KERNEL_TILES_HALVES, tiles_halves)   \
    X(KERNEL_TILES_FLOATS, tiles_floats)   \
    X(KERNEL_STAGE_WGMMA, stage_wgmma)     \
    X(KERNEL_TILES_WGMMA, tiles_wgmma)     \
    X(KERNEL_GATHER, gather)               \
    X(KERNEL_ATTEND_ROWS, attend_rows)     \
    X(KERNEL_ATTEND_TILES, attend_tiles)   \
    X(KERNEL_ATTEND_BLOCKS, attend_blocks) \
    X(KERNEL_ATTEND_MMA, attend_mma)       \
    X(KERNEL_COMBINE, combine)             \
    X(KERNEL_HEADS, heads)                 \
    X(KERNEL_CONV, conv)                   \
    X(KERNEL_SHORT_CONV, short_conv)       \
    X(KERNEL_CAUSAL_CONV, causal_conv)     \
    X(KERNEL_SCAN, scan)                   \
    X(KERNEL_TOP_BLOCKS, top_blocks)       \
    X(KERNEL_TOP_K, top_k)                 \
    X(KERNEL_REDUCE, reduce)               \
    X(KERNEL_HADAMARD, hadamard)           \
    X(KERNEL_LAYER_NORM, layer_norm)       \
    X(KERNEL_POINTWISE, pointwise)         \
    X(KERNEL_PERSISTENT, persistent)       \
    X(KERNEL_NORM, norm)                   \
    X(KERNEL_MAP, map)

typedef enum {
#define GPU_KERNEL_ID(id, name) id,
    GPU_KERNELS(GPU_KERNEL_ID)
#undef GPU_KERNEL_ID
        KERNEL_COUNT
} gpu_kernel_id;

typedef struct {
    gpu_kernel_id id;
    uint32_t constants[GPU_CONSTANTS];
} gpu_kernel_key;

/* "keel_matvec_one" */
const char *gpu_function_name(gpu_kernel_id id);

/* "matvec_one" */
static inline const char *gpu_kernel_name(gpu_kernel_id id) {
    return gpu_function_name(id) + sizeof "keel_" - 1;
}
