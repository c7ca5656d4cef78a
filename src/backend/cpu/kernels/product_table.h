/* Compiles the products of every type for the including tier, and names the table TIER_PRODUCTS. */
#pragma once

#include "backend/cpu/kernels/float_matmul.h"
#include "backend/cpu/kernels/int_matmul.h"

#define EACH_FLOAT_TYPE(X) X(f32, TYPE_F32) X(f16, TYPE_F16) X(bf16, TYPE_BF16)

#define DEFINE_INT_KERNELS(name, number, bytes, decoder, quantizer, ...)                       \
    static block_sizes sizes_##name(void) {                                                    \
        block_scheme s = {__VA_ARGS__};                                                        \
        return (block_sizes){prepared_size(s), expanded_lines(s) * sizeof(line)};              \
    }                                                                                          \
    static void prepare_##name(const float *x, size_t cols, uint8_t *prepared) {               \
        prepare_bytes((block_scheme){__VA_ARGS__}, x, cols, prepared);                         \
    }                                                                                          \
    static void multiply_packed_##name(panel_streams packed, size_t blocks,                    \
                                       const uint8_t *prepared, float *sums) {                 \
        WITH_FIXED_FETCHING(packed, multiply_packed_bytes((block_scheme){__VA_ARGS__}, packed, \
                                                          blocks, prepared, sums));            \
    }                                                                                          \
    static void expand_##name(const uint8_t *packed, size_t blocks, uint8_t *expanded) {       \
        expand_blocks((block_scheme){__VA_ARGS__}, packed, blocks, (line *)expanded);          \
    }                                                                                          \
    static void multiply_expanded_##name(const uint8_t *expanded, size_t blocks,               \
                                         const uint8_t *const *prepared, size_t offset,        \
                                         read_ahead ahead, float *sums) {                      \
        multiply_expanded_bytes((block_scheme){__VA_ARGS__}, (const line *)expanded, blocks,   \
                                prepared, offset, ahead, sums);                                \
    }

#define DEFINE_FLOAT_KERNELS(name, type)                                                           \
    static block_sizes sizes_##name(void) {                                                        \
        return (block_sizes){float_steps(type) * sizeof(float), float_steps(type) * sizeof(line)}; \
    }                                                                                              \
    static void prepare_##name(const float *x, size_t cols, uint8_t *prepared) {                   \
        prepare_floats(type, x, cols, prepared);                                                   \
    }                                                                                              \
    static void multiply_packed_##name(panel_streams packed, size_t blocks,                        \
                                       const uint8_t *prepared, float *sums) {                     \
        WITH_FIXED_FETCHING(packed, multiply_packed_floats(type, packed, blocks, prepared, sums)); \
    }                                                                                              \
    static void expand_##name(const uint8_t *packed, size_t blocks, uint8_t *expanded) {           \
        expand_floats(type, packed, blocks, (line *)expanded);                                     \
    }                                                                                              \
    static void multiply_expanded_##name(const uint8_t *expanded, size_t blocks,                   \
                                         const uint8_t *const *prepared, size_t offset,            \
                                         read_ahead ahead, float *sums) {                          \
        multiply_expanded_floats(type, expanded, blocks, prepared, offset, ahead, sums);           \
    }

EACH_BLOCK_TYPE(DEFINE_INT_KERNELS)
EACH_FLOAT_TYPE(DEFINE_FLOAT_KERNELS)

#define KERNELS_NAMED(name)                                             \
    .block_sizes = sizes_##name, .prepare = prepare_##name,             \
    .multiply_packed = multiply_packed_##name, .expand = expand_##name, \
    .multiply_expanded = multiply_expanded_##name
#define INT_ROW(name, number, bytes, decoder, quantizer, ...) \
    {.type = TYPE_##name, .tile_tokens = INT_TILE, KERNELS_NAMED(name)},
#define FLOAT_ROW(name, stored) {.type = (stored), .tile_tokens = FLOAT_TILE, KERNELS_NAMED(name)},

const matmul_kernels TIER_PRODUCTS[] = {EACH_BLOCK_TYPE(INT_ROW) EACH_FLOAT_TYPE(FLOAT_ROW){0}};
