// The operations in which each number is made on its own.
#version 450
#define ARGUMENTS map_arguments
#include "common.glsl"
#include "sine.glsl"

layout(local_size_x = THREADS) in;
layout(constant_id = CONSTANT_AHEAD) const uint AHEAD = 0;

RESULT(uint, result);
INPUT(1, uint, first_words);
INPUT(2, uint, second_words);

float first(uint row, uint col) {
    return uintBitsToFloat(first_words[row_at(1, row) + col]);
}

float second(uint row, uint col) {
    return uintBitsToFloat(second_words[row_at(2, row) + col]);
}

float rope_table(uint row, uint col) {
    uint pairs = args.second_cols;
    precise float angle = float(int(first_words[row_at(1, row)])) * second(0, col % pairs);
    return cosine_or_sine(angle, col >= pairs) * args.factor;
}

int order_of(uint word) {
    int magnitude = int(min(word & 0x7fffffffu, INFINITY_BITS + 1));
    return int(word) < 0 && magnitude <= INFINITY_BITS ? -magnitude : magnitude;
}

// Each column counts those that rank before it.
void top_k(uint row, uint col) {
    uint at = row_at(1, row), rank = 0;
    int own = order_of(first_words[at + col]);
    for (uint i = 0; i < args.first_cols && rank < args.cols; i++) {
        int other = order_of(first_words[at + i]);
        if (other > own || (other == own && i < col)) rank++;
    }
    if (rank < args.cols) result[row_at(0, row) + rank] = col;
}

float softmax_at(uint row, uint col) {
    uint ids = row_at(2, row);
    if (!check_index(second_words[ids + col], args.first_cols)) return 0;
    float own = first(row, second_words[ids + col]), total = 0;
    for (uint j = 0; j < args.cols; j++)
        total += exp(first(row, min(second_words[ids + j], args.first_cols - 1)) - own);
    return 1 / total;
}

float weighted_sum(uint row, uint col) {
    float sum = 0;
    for (uint j = 0; j < args.second_cols; j++)
        sum += second(row, j) * first(row, j * args.cols + col);
    return sum;
}

float compute(uint row, uint col) {
    if (MODE == MAP_ROPE_TABLE) return rope_table(row, col);
    if (MODE == MAP_SOFTMAX_AT) return softmax_at(row, col);
    if (MODE == MAP_WEIGHTED_SUM) return weighted_sum(row, col);
    float x = first(row, col);
    if (MODE == MAP_SCALE) return x * args.factor;
    if (MODE == MAP_SOFT_CAP) return soft_capped(x, args.factor);
    if (MODE == MAP_ADD) return x + second(row, col);
    return (MODE == MAP_MUL ? x : activate(MODE, x)) * second(row, col);
}

// One number for each invocation would keep too few loads under way to fill the memory's bandwidth.
void compute_several(uint row) {
    uint first_col = gl_WorkGroupID.x * AHEAD * THREADS + gl_LocalInvocationID.x;
    float numbers[AHEAD + 1];
    [[unroll]] for (uint i = 0; i < AHEAD; i++)
        numbers[i] = first_col + i * THREADS < args.cols ? compute(row, first_col + i * THREADS) : 0;
    [[unroll]] for (uint i = 0; i < AHEAD; i++)
        if (first_col + i * THREADS < args.cols)
            result[row_at(0, row) + first_col + i * THREADS] = floatBitsToUint(numbers[i]);
}

void main() {
    uint row = gl_WorkGroupID.y, col = gl_GlobalInvocationID.x, to = row_at(0, row) + col;
    if (row >= rows_now() || col >= (MODE == MAP_TOP_K ? args.first_cols : args.cols)) return;
    if (MODE == MAP_TOP_K) {
        top_k(row, col);
    } else if (AHEAD != 0) {
        compute_several(row);
    } else if (MODE == MAP_COPY) {
        result[to] = first_words[row_at(1, row) + col];
    } else if (MODE == MAP_GATHER) {
        uint id = second_words[row_at(2, row)];
        if (check_index(id, count_now(args.first_rows)))
            result[to] = first_words[row_at(1, id) + col];
    } else {
        result[to] = floatBitsToUint(compute(row, col));
    }
}
