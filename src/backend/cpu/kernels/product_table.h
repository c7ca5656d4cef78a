/* Compiles the products of every type for the including tier, and names the table TIER_PRODUCTS. */
#pragma once

#include "backend/cpu/kernels/float_matmul.h"
#include "backend/cpu/kernels/int_matmul.h"

#define EACH_FLOAT_TYPE(X) X(f32, TYPE_F32) X(f16, TYPE_F16) X(bf16, TYPE_BF16)

#define DEFINE_TILE(name, multiply, form, tokens, is_packed)                                \
    static void name(const uint8_t *weights, size_t blocks, const uint8_t *const *prepared, \
                     size_t offset, read_ahead ahead, float *sums) {                        \
        multiply(form, tokens, is_packed, weights, blocks, prepared, offset, ahead, sums);  \
    }

/* With wider vectors, four tokens cost no more than reading the weights, so they serve for three.
 */
#if LANES == 8
#define DEFINE_THREE(name, multiply, form) DEFINE_TILE(multiply_3_##name, multiply, form, 3, true)
#define THREE_NAMED(name) multiply_3_##name
#else
#define DEFINE_THREE(name, multiply, form)
#define THREE_NAMED(name) multiply_4_##name
#endif

#ifdef TAKES_EIGHT
#define DEFINE_EIGHT(name, s) DEFINE_TILE(multiply_8_##name, multiply_tile_bytes, s, 8, true)
#define EIGHT_NAMED(name) multiply_8_##name
#else
#define DEFINE_EIGHT(name, s)
#define EIGHT_NAMED(name) NULL
#endif

#define DEFINE_TILES(name, multiply, form, tile)            \
    DEFINE_TILE(multiply_2_##name, multiply, form, 2, true) \
    DEFINE_THREE(name, multiply, form)                      \
    DEFINE_TILE(multiply_4_##name, multiply, form, 4, true) \
    DEFINE_TILE(multiply_expanded_##name, multiply, form, tile, false)

#define DEFINE_INT_KERNELS(name, number, bytes, decoder, quantizer, ...) \
    DEFINE_SCHEME_KERNELS(name, ((block_scheme){__VA_ARGS__}))

#define DEFINE_SCHEME_KERNELS(name, s)                                                         \
    static block_sizes sizes_##name(void) {                                                    \
        return (block_sizes){.prepared = prepared_stride(s),                                   \
                             .expanded = expanded_lines(s) * sizeof(line),                     \
                             .has_versions = quad_lines(s) > 1};                               \
    }                                                                                          \
    static void prepare_##name(const float *x, size_t cols, uint8_t *prepared) {               \
        prepare_for_products(s, x, cols, prepared);                                            \
    }                                                                                          \
    static void multiply_packed_##name(panel_streams packed, size_t blocks,                    \
                                       const uint8_t *prepared, float *sums) {                 \
        WITH_FIXED_FETCHING(packed, multiply_packed_bytes(s, packed, blocks, prepared, sums)); \
    }                                                                                          \
    static void expand_##name(const uint8_t *packed, size_t blocks, uint8_t *expanded) {       \
        expand_blocks(s, packed, blocks, (line *)expanded);                                    \
    }                                                                                          \
    DEFINE_EIGHT(name, s)                                                                      \
    DEFINE_TILES(name, multiply_tile_bytes, s, INT_TILE)

#define DEFINE_FLOAT_KERNELS(name, type)                                                           \
    static block_sizes sizes_##name(void) {                                                        \
        return (block_sizes){.prepared = float_steps(type) * sizeof(float),                        \
                             .expanded = float_steps(type) * sizeof(line)};                        \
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
    DEFINE_TILES(name, multiply_tile_floats, type, FLOAT_TILE)

EACH_BLOCK_TYPE(DEFINE_INT_KERNELS)
EACH_FLOAT_TYPE(DEFINE_FLOAT_KERNELS)

#define KERNELS_NAMED(name, eight)                                                               \
    .block_sizes = sizes_##name, .prepare = prepare_##name,                                      \
    .multiply_packed = multiply_packed_##name,                                                   \
    .multiply_few =                                                                              \
        {[2] = multiply_2_##name, THREE_NAMED(name), multiply_4_##name, [7] = (eight), (eight)}, \
    .expand = expand_##name, .multiply_expanded = multiply_expanded_##name
#define INT_ROW(name, number, bytes, decoder, quantizer, ...) \
    {.type = TYPE_##name, .tile_tokens = INT_TILE, KERNELS_NAMED(name, EIGHT_NAMED(name))},
#define FLOAT_ROW(name, stored) \
    {.type = (stored), .tile_tokens = FLOAT_TILE, KERNELS_NAMED(name, NULL)},

const matmul_kernels TIER_PRODUCTS[] = {EACH_BLOCK_TYPE(INT_ROW) EACH_FLOAT_TYPE(FLOAT_ROW){0}};
