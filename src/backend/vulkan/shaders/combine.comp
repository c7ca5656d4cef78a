// Joins the parts that the splits of attention.comp made of one head.
#version 450
#define ARGUMENTS attention_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(1, float, parts);

void main() {
    uint row = gl_WorkGroupID.y, head = gl_WorkGroupID.x, size = args.value_size;
    if (row >= rows_now()) return;
    uint first = row_at(1, row) + head * args.splits * (size + 2);
    uint end = first + args.splits * (size + 2);
    float highest = parts[first + size];
    for (uint at = first; at < end; at += size + 2) highest = max(highest, parts[at + size]);
    for (uint col = gl_LocalInvocationID.x; col < size; col += THREADS) {
        float sum = 0, total = 0;
        for (uint at = first; at < end; at += size + 2) {
            float shrink = exp(parts[at + size] - highest);
            sum += parts[at + col] * shrink;
            total += parts[at + size + 1] * shrink;
        }
        result[row_at(0, row) + head * size + col] = total == 0 ? 0 : sum / total;
    }
}
