// Joins the parts that the splits of attention made of one head.
#version 450
#define ARGUMENTS attention_arguments
#include "common.glsl"
#include "attention.glsl"

layout(local_size_x = THREADS) in;

INPUT(1, float, parts);

const uint AHEAD = 8;

shared float peaks[THREADS], totals[THREADS];

void main() {
    uint row = gl_WorkGroupID.y, head = gl_WorkGroupID.x, size = args.value_size;
    if (row >= rows_now()) return;
    uint first = row_at(1, row) + head * args.splits * (size + 2), id = gl_LocalInvocationID.x;
    uint own = first + min(id, args.splits - 1) * (size + 2) + size;
    float peak = parts[own], own_total = parts[own + 1], highest = peak;
    peaks[id] = peak;
    barrier();
    for (uint split = 0; split < args.splits; split++) highest = max(highest, peaks[split]);
    barrier();
    float shrink = exp(peak - highest);
    peaks[id] = shrink;
    totals[id] = own_total * shrink;
    barrier();
    for (uint col = id; col < size; col += THREADS) {
        float sum = 0, total = 0;
        for (uint split = 0; split < args.splits; split += AHEAD) {
            float part[AHEAD];
            [[unroll]] for (uint i = 0; i < AHEAD; i++)
                part[i] = parts[first + min(split + i, args.splits - 1) * (size + 2) + col];
            [[unroll]] for (uint i = 0; i < AHEAD; i++) {
                sum += split + i < args.splits && totals[split + i] != 0 ? part[i] * peaks[split + i] : 0;
                total += split + i < args.splits ? totals[split + i] : 0;
            }
        }
        result[row_at(0, row) + head * size + col] = total == 0 ? 0 : sum / (total + sink_weight(head, highest));
    }
}
