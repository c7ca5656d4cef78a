/* A step of products: an optional norm, up to three products of its result, an addend for each, and
 * a GLU of two. products.c finds such steps, and product_grids.c cuts them into blocks. */
#pragma once

#include "backend/gpu/step.h"

typedef struct {
    size_t node_count;
    uint32_t hidden;
    const graph_node *norm, *first, *glu; /* only `first`, the first product, is sure to be there */
    value_id x, ids;
    size_t count;
    fused_product products[MAX_PRODUCTS];

    gpu_kernel_id kernel;
    staging_format format;
    size_t tokens, cols, parts, choices, matrices, stages;
    bool has_long_blocks;
} product_step;

static inline size_t product_items(const product_step *step) {
    return step->tokens * MAX(step->choices, 1);
}

static inline size_t staged_record_bytes(staging_format format) {
    if (format == STAGED_SWIZZLED) return SWIZZLED_BYTES;
    return format == STAGED_F16_PAIRS ? PAIRS_RECORD_BYTES : RECORD_BYTES;
}

/* The scratch in which the blocks of tiles_wgmma.cu share tiles; zero if they do not. */
size_t gpu_partial_bytes(const gpu_traits *traits, const product_step *step);

/* Each completes the launch that does the multiplying, and adds it. */
void gpu_add_matvec(launch_list *list, const product_step *step, listed_launch made);
void gpu_add_tasks(launch_list *list, const product_step *step, listed_launch made);
void gpu_add_wgmma(launch_list *list, const product_step *step, listed_launch made);
void gpu_add_tiles(launch_list *list, const product_step *step, listed_launch made);
