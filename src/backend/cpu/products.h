/* A tier's kernels for matrix products. They take most of the time to compile, so they are built
 * apart from the rest, and do not depend on the graph. */
#pragma once

#include "backend/cpu/packed.h"

enum { MAX_TILE_TOKENS = 8, FEW_TOKENS = 4, GROUP_ROWS = 128 };

/* The same blocks of `count` panels, which are read side by side. */
typedef struct {
    const uint8_t *first;
    size_t count, gap; /* in panels, and in bytes */
    bool unaided;      /* a hint to leave fetching ahead to the hardware */
} panel_streams;

/* Memory to draw into the cache during other work: `step` more bytes for every 32 columns. */
typedef struct {
    const uint8_t *at;
    size_t step;
} read_ahead;

typedef struct {
    size_t prepared, expanded;
    bool has_versions; /* see kernels/magnitudes.h */
} block_sizes;

/* Adds the products of one panel's blocks with a tile of tokens. Token t starts at prepared[t] +
 * offset, and its sums at sums + t * GROUP_ROWS. */
typedef void product_tile(const uint8_t *weights, size_t blocks, const uint8_t *const *prepared,
                          size_t offset, read_ahead ahead, float *sums);

/* The kernels that multiply panels of one type. */
typedef struct {
    tensor_type type;
    size_t tile_tokens;
    block_sizes (*block_sizes)(void); /* in bytes */

    /* Turns a token's activations into the form that the rest read. */
    void (*prepare)(const float *x, size_t cols, uint8_t *prepared);

    /* For one token: adds the products of packed blocks to `sums`, one panel's after another. */
    void (*multiply_packed)(panel_streams packed, size_t blocks, const uint8_t *prepared,
                            float *sums);

    /* For packed blocks and as many tokens as the index, from 2 to FEW_TOKENS; some tiers also have
     * 7 and 8. Those for 3 and 7 may take one more. */
    product_tile *multiply_few[MAX_TILE_TOKENS + 1];

    /* For many: blocks are unpacked once, into a form that stays in the L1 cache, and multiplied by
     * tile_tokens tokens at a time. Another tile's addresses follow in `prepared`, and are fetched
     * into the cache. */
    void (*expand)(const uint8_t *packed, size_t blocks, uint8_t *expanded);
    product_tile *multiply_expanded;
} matmul_kernels;

/* Each table ends with a row of zeros. */
extern const matmul_kernels portable_products[], avx2_products[], avx_vnni_products[],
    avx512_bw_products[], avx512_products[], avx512_bf16_products[], neon_products[];
