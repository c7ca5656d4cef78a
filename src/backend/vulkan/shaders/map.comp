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
    precise float angle = 0;
    for (uint axis = 0; axis < args.first_cols; axis++)
        angle += float(int(first_words[row_at(1, row) + axis])) * second(axis, col % pairs);
    return cosine_or_sine(angle, col >= pairs) * args.factor;
}

float position_scale(uint row) {
    uint periods = uint(max(int(first_words[row_at(1, row)]), 0)) / args.period;
    return periods == 0 ? 1 : 1 + args.factor * log(float(periods + 1));
}

uint moved_word(uint row, uint col) {
    uint head = col / args.head_size, place = col % args.head_size;
    if (MODE == MAP_CONCAT && place >= args.step)
        return second_words[row_at(2, row) + col - (head + 1) * args.step];
    return first_words[row_at(1, row) + args.first_col + head * args.step + place];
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
    if (MODE == MAP_POSITION_SCALE) return position_scale(row);
    float x = first(row, col);
    if (MODE == MAP_SCALE) return x * args.factor;
    if (MODE == MAP_SOFT_CAP) return soft_capped(x, args.factor);
    float y = second(row, args.head_size == 1 ? col : col / args.head_size);
    return MODE == MAP_ADD ? x + y : (MODE == MAP_MUL ? x : activate(MODE, x)) * y;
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
    if (row >= rows_now() || col >= args.cols) return;
    if (MODE == MAP_SLICE || MODE == MAP_CONCAT) {
        result[to] = moved_word(row, col);
    } else if (AHEAD != 0) {
        compute_several(row);
    } else if (MODE == MAP_COPY) {
        result[to] = first_words[row_at(1, row) + col];
    } else if (MODE == MAP_GATHER) {
        uint id = second_words[row_at(2, row) + col / args.first_cols];
        if (check_index(id, count_now(args.first_rows)))
            result[to] = first_words[row_at(1, id) + col % args.first_cols];
    } else {
        result[to] = floatBitsToUint(compute(row, col));
    }
}
