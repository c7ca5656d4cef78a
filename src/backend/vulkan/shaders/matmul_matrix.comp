// A tiled product of quantized weights and rounded activations, by cooperative matrices of int8.
// Which invocation holds which sum is the driver's secret, so scales are loaded as matrices too,
// with a stride of zero, and the sums leave through shared memory.
//
// The build takes matmul_matrix.spv: run scripts/matrix_shader.sh after changing this or its headers.
// An older glslc must still preprocess it, so the matrices' extension is enabled, not required.
#version 450
#extension GL_KHR_cooperative_matrix : enable
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_EXT_spirv_intrinsics : require
#pragma use_vulkan_memory_model
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "tiles.glsl"

layout(constant_id = CONSTANT_BATCH) const uint SUBGROUPS = 4; // the pipeline fixes their size
layout(constant_id = CONSTANT_MATRIX_M) const uint M = 16;     // items
layout(constant_id = CONSTANT_MATRIX_N) const uint N = 16;     // rows
layout(constant_id = CONSTANT_MATRIX_K) const uint K = 16;

const uint GROUP_DEPTH = UNIT_WEIGHTS / UNIT_GROUPS;

// A matrix may be only 8 bytes deep. One that is deeper than a group takes zeros with it.
#define PIECE uvec2
#define HALF_PIECES 2
const bool SPACED = K > GROUP_DEPTH;
#include "integer_tiles.glsl"

#define X_LEVELS coopmat<int8_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define WEIGHT_LEVELS coopmat<int8_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define DOTS coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define FLOATS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;
const uint STEPS = SPACED ? 1 : GROUP_DEPTH / K;

// A subgroup's matrices of sums form a rectangle.
const uint ACROSS = TILE_ROWS / N, OWN = TILE_ITEMS / M * ACROSS / SUBGROUPS;
const uint OWN_DOWN = OWN > 2 * ACROSS ? OWN / ACROSS : OWN > 1 ? 2 : 1;
const uint OWN_ACROSS = OWN / OWN_DOWN;

shared float tile_sums[SUBGROUPS * M * N];

FLOATS sums[OWN];

uint first_place(uint down) {
    return (gl_SubgroupID / (ACROSS / OWN_ACROSS) * OWN_DOWN + down) * M;
}

uint first_line(uint across) {
    return (gl_SubgroupID % (ACROSS / OWN_ACROSS) * OWN_ACROSS + across) * N;
}

void add_group(uint group) {
    uint unit = group / UNIT_GROUPS, skipped = group % UNIT_GROUPS * HALF_PIECES;
    X_LEVELS x[OWN_DOWN * STEPS];
    FLOATS steps[OWN_DOWN], totals[OWN_DOWN];
    [[unroll]] for (uint d = 0; d < OWN_DOWN; d++) {
        uint place = first_place(d), at = item_levels_at(place, unit) + (SPACED ? 0 : skipped);
        [[unroll]] for (uint k = 0; k < STEPS; k++)
            coopMatLoad(x[d * STEPS + k], tile_x, at + k * K / 8, 2 * ITEM_LENGTH, BY_ROWS);
        coopMatLoad(steps[d], tile_steps, unit * TILE_ITEMS + place, 0, BY_COLUMNS);
        if (HAS_MIN)
            coopMatLoad(totals[d], tile_totals, group * TILE_ITEMS + place, 0, BY_COLUMNS);
    }
    [[unroll]] for (uint a = 0; a < OWN_ACROSS; a++) {
        uint line = first_line(a), at = levels_at(line, unit) + skipped;
        WEIGHT_LEVELS levels[STEPS];
        FLOATS scales, mins;
        [[unroll]] for (uint k = 0; k < STEPS; k++)
            coopMatLoad(levels[k], tile_levels, at + k * K / 8, 2 * ROW_LENGTH, BY_COLUMNS);
        coopMatLoad(scales, tile_scales, group * TILE_ROWS + line, 0, BY_ROWS);
        if (HAS_MIN) coopMatLoad(mins, tile_mins, group * TILE_ROWS + line, 0, BY_ROWS);
        [[unroll]] for (uint d = 0; d < OWN_DOWN; d++) {
            DOTS dots = DOTS(0);
            [[unroll]] for (uint k = 0; k < STEPS; k++)
                dots = coopMatMulAdd(x[d * STEPS + k], levels[k], dots);
            FLOATS product = FLOATS(dots), sum = sums[a * OWN_DOWN + d];
            [[unroll]] for (int e = 0; e < product.length(); e++) {
                sum[e] += product[e] * scales[e] * steps[d][e];
                if (HAS_MIN) sum[e] -= mins[e] * totals[d][e];
            }
            sums[a * OWN_DOWN + d] = sum;
        }
    }
}

void multiply_tile() {
    [[unroll]] for (uint i = 0; i < OWN; i++) sums[i] = FLOATS(0);
    add_all_groups();
    uint own_sums = gl_SubgroupID * M * N;
    [[dont_unroll]] for (uint i = 0; i < OWN; i++) {
        coopMatStore(sums[0], tile_sums, own_sums, N, BY_ROWS);
        barrier();
        for (uint k = gl_SubgroupInvocationID; k < M * N; k += gl_SubgroupSize)
            write_place(first_place(i % OWN_DOWN) + k / N, first_line(i / OWN_DOWN) + k % N,
                        tile_sums[own_sums + k]);
        barrier();
        [[unroll]] for (uint k = 1; k < OWN; k++) sums[k - 1] = sums[k];
    }
}
