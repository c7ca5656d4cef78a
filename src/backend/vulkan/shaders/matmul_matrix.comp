// A tiled product of quantized weights and rounded activations, by cooperative matrices of int8.
// Which invocation holds which sum is the driver's secret, so scales are loaded as matrices too,
// with a stride of zero, and the sums leave through shared memory.
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "tiles.glsl"

layout(constant_id = CONSTANT_BATCH) const uint SUBGROUPS = 4; // the pipeline fixes their size
layout(constant_id = CONSTANT_MATRIX_M) const uint M = 16;     // items
layout(constant_id = CONSTANT_MATRIX_N) const uint N = 16;     // rows
layout(constant_id = CONSTANT_MATRIX_K) const uint K = 16;

#include "integer_tiles.glsl"

#define X_LEVELS coopmat<int8_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define WEIGHT_LEVELS coopmat<int8_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define DOTS coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define FLOATS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;
const uint ACROSS = TILE_SIZE / N;
const uint OWN = TILE_SIZE / M * ACROSS / SUBGROUPS; // matrices of sums in a subgroup

shared float tile_sums[SUBGROUPS * M * N];

uint first_place(uint i) {
    return (gl_SubgroupID * OWN + i) / ACROSS * M;
}

uint first_line(uint i) {
    return (gl_SubgroupID * OWN + i) % ACROSS * N;
}

FLOATS group_product(uint h, uint place, uint line) {
    DOTS dots = DOTS(0);
    [[unroll]] for (uint k = 0; k < 16 * GROUP_HALVES; k += K) {
        X_LEVELS x;
        WEIGHT_LEVELS levels;
        coopMatLoad(x, tile_x, bytes_at(h, place) + k / 8, 4, BY_ROWS);
        coopMatLoad(levels, tile_levels, bytes_at(h, line) + k / 8, 4, BY_COLUMNS);
        dots = coopMatMulAdd(x, levels, dots);
    }
    FLOATS by_row, by_item;
    coopMatLoad(by_row, tile_scales, h * TILE_SIZE + line, 0, BY_ROWS);
    coopMatLoad(by_item, tile_steps, h * TILE_SIZE + place, 0, BY_COLUMNS);
    FLOATS product = FLOATS(dots) * by_row * by_item;
    if (!HAS_MIN) return product;
    coopMatLoad(by_row, tile_mins, h * TILE_SIZE + line, 0, BY_ROWS);
    coopMatLoad(by_item, tile_totals, h * TILE_SIZE + place, 0, BY_COLUMNS);
    return product - by_row * by_item;
}

void multiply_tile() {
    FLOATS sums[OWN];
    [[unroll]] for (uint i = 0; i < OWN; i++) sums[i] = FLOATS(0);
    for (uint index = 0; index < row_units(); index += 2) {
        load_tiles(index);
        barrier();
        [[dont_unroll]] for (uint h = 0; h < halves_from(index); h += GROUP_HALVES)
            [[unroll]] for (uint i = 0; i < OWN; i++)
                sums[i] += group_product(h, first_place(i), first_line(i));
        barrier();
    }
    uint own_sums = gl_SubgroupID * M * N;
    [[dont_unroll]] for (uint i = 0; i < OWN; i++) {
        coopMatStore(sums[0], tile_sums, own_sums, N, BY_ROWS);
        barrier();
        for (uint k = gl_SubgroupInvocationID; k < M * N; k += gl_SubgroupSize)
            write_place(first_place(i) + k / N, first_line(i) + k % N, tile_sums[own_sums + k]);
        barrier();
        [[unroll]] for (uint k = 1; k < OWN; k++) sums[k - 1] = sums[k];
    }
}
