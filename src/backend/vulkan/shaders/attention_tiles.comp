// Tiled attention with sums of plain floats. An invocation scores four places for a few queries, and
// then sums eight columns of each chunk for a few.
#version 450
#define ARGUMENTS attention_arguments
#include "common.glsl"
#include "attention_tiles.glsl"

const uint SCORERS = PAGE_TOKENS / 4, SCORED = QUERIES * SCORERS / THREADS;
const uint SUMMED = QUERIES * CHUNK_OCTETS / THREADS;

vec4 scores[SCORED], sums[VALUE_CHUNKS * SUMMED * 2];

// So that neighbours read neighbouring lines, and still get four places in a row.
uint key_place(uint line) {
    return line % SCORERS * 4 + line / SCORERS;
}

uint scored_query(uint i) {
    return (i * THREADS + gl_LocalInvocationID.x) / SCORERS;
}

uint summed_query(uint i) {
    return (i * THREADS + gl_LocalInvocationID.x) / CHUNK_OCTETS;
}

void clear_scores() {
    [[unroll]] for (uint i = 0; i < SCORED; i++) scores[i] = vec4(0);
}

void add_scores(uint first_octet, uint octets) {
    [[dont_unroll]] for (uint octet = 0; octet < octets; octet++) {
        uvec4 keys[4];
        [[unroll]] for (uint j = 0; j < 4; j++)
            keys[j] = chunk[(j * SCORERS + gl_LocalInvocationID.x % SCORERS) * CHUNK_LINE + octet];
        [[unroll]] for (uint i = 0; i < SCORED; i++) {
            uvec4 query = tile_queries[scored_query(i) * QUERY_LINE + first_octet + octet];
            [[unroll]] for (uint word = 0; word < 4; word++) {
                vec2 pair = unpackHalf2x16(query[word]);
                [[unroll]] for (uint j = 0; j < 4; j++) {
                    vec2 key = unpackHalf2x16(keys[j][word]);
                    scores[i][j] = fma(pair.y, key.y, fma(pair.x, key.x, scores[i][j]));
                }
            }
        }
    }
}

void share_scores() {
    [[unroll]] for (uint i = 0; i < SCORED; i++)
        tile_scores[scored_query(i) * SCORE_LINE + gl_LocalInvocationID.x % SCORERS] = scores[i];
}

void clear_sums() {
    [[unroll]] for (uint i = 0; i < VALUE_CHUNKS * SUMMED * 2; i++) sums[i] = vec4(0);
}

void add_values(uint index) {
    uint own = index * SUMMED * 2, octet = gl_LocalInvocationID.x % CHUNK_OCTETS;
    [[unroll]] for (uint i = 0; i < SUMMED * 2; i++) sums[own + i] *= factors[summed_query(i / 2)];
    [[dont_unroll]] for (uint four = 0; four < PAGE_TOKENS / 4; four++) {
        uvec4 values[4];
        [[unroll]] for (uint j = 0; j < 4; j++) values[j] = chunk[(4 * four + j) * CHUNK_LINE + octet];
        [[unroll]] for (uint i = 0; i < SUMMED; i++) {
            vec4 weights = unpack_halves(tile_weights[summed_query(i) * WEIGHT_LINE + four]);
            [[unroll]] for (uint j = 0; j < 4; j++) {
                sums[own + 2 * i] += weights[j] * unpack_halves(values[j].xy);
                sums[own + 2 * i + 1] += weights[j] * unpack_halves(values[j].zw);
            }
        }
    }
}

// Shifting the sums keeps them in registers without a copy of the writing code for each.
void write_sums() {
    [[dont_unroll]] for (uint i = 0; i < VALUE_CHUNKS * SUMMED; i++) {
        uint query = summed_query(i % SUMMED);
        uint col = 8 * (i / SUMMED * CHUNK_OCTETS + gl_LocalInvocationID.x % CHUNK_OCTETS);
        [[unroll]] for (uint k = 0; k < 8; k++)
            write_sum(query, col + k, sums[k / 4][k % 4] * factors[query]);
        [[unroll]] for (uint k = 2; k < VALUE_CHUNKS * SUMMED * 2; k++) sums[k - 2] = sums[k];
    }
}
