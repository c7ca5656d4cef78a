// Tiled attention by cooperative matrices of F16. The subgroups share out the scores by query and
// place, and the sums by column. Factors are loaded as matrices, with a stride of zero.
//
// The build takes attention_matrix.spv: run scripts/matrix_shader.sh after changing this or its
// headers. An older glslc must still preprocess it, so the matrices' extension is only enabled.
#version 450
#extension GL_KHR_cooperative_matrix : enable
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#pragma use_vulkan_memory_model
#define ARGUMENTS attention_arguments
#include "common.glsl"
#include "attention_tiles.glsl"

layout(constant_id = CONSTANT_SUBGROUPS) const uint SUBGROUPS = 4; // the pipeline fixes their size
layout(constant_id = CONSTANT_MATRIX_M) const uint M = 16;         // queries
layout(constant_id = CONSTANT_MATRIX_N) const uint N = 16;         // places, or columns of the sums
layout(constant_id = CONSTANT_MATRIX_K) const uint K = 16;

#define LEFT coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define FLOATS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

const uint DOWN = QUERIES / M, SCORES_ACROSS = PAGE_TOKENS / N, SUMS_ACROSS = 8 * CHUNK_OCTETS / N;
const uint OWN_SCORES = (DOWN * SCORES_ACROSS + SUBGROUPS - 1) / SUBGROUPS;
const uint OWN_ACROSS = (SUMS_ACROSS + SUBGROUPS - 1) / SUBGROUPS;
const uint OWN_SUMS = VALUE_CHUNKS * OWN_ACROSS * DOWN;

FLOATS scores[OWN_SCORES], sums[OWN_SUMS];

uint key_place(uint line) {
    return line;
}

// The first query and the first place of the subgroup's matrix i of scores.
uvec2 scores_corner(uint i) {
    uint index = gl_SubgroupID * OWN_SCORES + i;
    return uvec2(index % DOWN * M, index / DOWN * N);
}

// In a chunk.
uint first_col(uint across) {
    return (across * SUBGROUPS + gl_SubgroupID) * N;
}

void clear_scores() {
    [[unroll]] for (uint i = 0; i < OWN_SCORES; i++) scores[i] = FLOATS(0);
}

void add_scores(uint first_octet, uint octets) {
    if (scores_corner(0).y >= PAGE_TOKENS) return;
    [[dont_unroll]] for (uint octet = 0; octet < octets; octet += K / 8) {
        RIGHT keys;
        [[unroll]] for (uint i = 0; i < OWN_SCORES; i++) {
            uvec2 corner = scores_corner(i);
            if (i % DOWN == 0)
                coopMatLoad(keys, chunk, corner.y * CHUNK_LINE + octet, CHUNK_LINE, BY_COLUMNS);
            LEFT left;
            coopMatLoad(left, tile_queries, corner.x * QUERY_LINE + first_octet + octet, QUERY_LINE,
                        BY_ROWS);
            scores[i] = coopMatMulAdd(left, keys, scores[i]);
        }
    }
}

void share_scores() {
    if (scores_corner(0).y >= PAGE_TOKENS) return;
    [[unroll]] for (uint i = 0; i < OWN_SCORES; i++) {
        uvec2 corner = scores_corner(i);
        coopMatStore(scores[i], tile_scores, corner.x * SCORE_LINE + corner.y / 4, SCORE_LINE, BY_ROWS);
    }
}

void clear_sums() {
    [[unroll]] for (uint i = 0; i < OWN_SUMS; i++) sums[i] = FLOATS(0);
}

FLOATS times_factors(FLOATS sum, uint down) {
    FLOATS by;
    coopMatLoad(by, factors, down * M, 0, BY_COLUMNS);
    [[unroll]] for (int e = 0; e < by.length(); e++) sum[e] *= by[e];
    return sum;
}

void add_values(uint index) {
    if (first_col(0) >= 8 * CHUNK_OCTETS) return;
    uint own = index * OWN_ACROSS * DOWN;
    [[unroll]] for (uint i = 0; i < OWN_ACROSS * DOWN; i++)
        sums[own + i] = times_factors(sums[own + i], i % DOWN);
    [[dont_unroll]] for (uint place = 0; place < PAGE_TOKENS; place += K) {
        LEFT weights[DOWN];
        [[unroll]] for (uint d = 0; d < DOWN; d++)
            coopMatLoad(weights[d], tile_weights, d * M * WEIGHT_LINE + place / 4, WEIGHT_LINE, BY_ROWS);
        [[unroll]] for (uint a = 0; a < OWN_ACROSS; a++) {
            RIGHT values;
            coopMatLoad(values, chunk, place * CHUNK_LINE + first_col(a) / 8, CHUNK_LINE, BY_ROWS);
            [[unroll]] for (uint d = 0; d < DOWN; d++)
                sums[own + a * DOWN + d] = coopMatMulAdd(weights[d], values, sums[own + a * DOWN + d]);
        }
    }
}

// Which invocation holds which sum is the driver's secret, so they leave through the chunk's buffer.
void write_sums() {
    uint staged = gl_SubgroupID * M * N;
    [[dont_unroll]] for (uint i = 0; i < OWN_SUMS; i++) {
        coopMatStore(sums[0], chunk, staged / 4, N / 4, BY_ROWS);
        barrier();
        uint col = first_col(i / DOWN % OWN_ACROSS), skipped = i / DOWN / OWN_ACROSS * 8 * CHUNK_OCTETS;
        for (uint k = gl_SubgroupInvocationID; k < M * N && col < 8 * CHUNK_OCTETS; k += gl_SubgroupSize) {
            uint query = i % DOWN * M + k / N;
            write_sum(query, skipped + col + k % N,
                      uintBitsToFloat(chunk[(staged + k) / 4][k % 4]) * factors[query]);
        }
        barrier();
        [[unroll]] for (uint k = 1; k < OWN_SUMS; k++) sums[k - 1] = sums[k];
    }
}
