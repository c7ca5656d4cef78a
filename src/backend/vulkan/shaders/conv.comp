// A convolution, and the addition after it if there is one; graph.h has the formula. A workgroup
// takes CONV_GROUPS values of g times CONV_WEIGHT_ROWS rows of the weight. It brings 16 channels of x
// into shared memory, with the rows that the taps reach, and then each tap's weights in turn.
#version 450
#define ARGUMENTS conv_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(SLOT_WEIGHTS, float, weights_1);
INPUT(SLOT_WEIGHTS, vec4, weights_4);
INPUT(SLOT_X, float, x_1);
INPUT(SLOT_X, vec4, x_4);
INPUT(SLOT_BIAS, float, bias);
INPUT(SLOT_OTHER, float, addend);

// Together these are the 16 KiB that every device has.
shared vec4 tile_x[4][CONV_GROUPS + CONV_REACH], tile_weights[4][CONV_WEIGHT_ROWS];

// An invocation has 8 groups, 16 apart, by 8 outputs, 8 apart.
vec4 sums[16];

// Four channels, and zeros past the last.
#define LOAD_QUAD(singles, quads, at, channel)                                                   \
    if (ALIGNED) return quads[(at + channel) / 4];                                               \
    uvec4 channels = channel + uvec4(0, 1, 2, 3), from = at + min(channels, args.channels - 1);  \
    return mix(vec4(0), vec4(singles[from.x], singles[from.y], singles[from.z], singles[from.w]), \
               lessThan(channels, uvec4(args.channels)))

vec4 load_x(uint at, uint channel) {
    LOAD_QUAD(x_1, x_4, at, channel);
}

vec4 load_weights(uint at, uint channel) {
    LOAD_QUAD(weights_1, weights_4, at, channel);
}

void multiply(uint first_line) {
    uint own = gl_LocalInvocationID.x % 8;
    [[dont_unroll]] for (uint j = 0; j < 4; j++) {
        mat4 columns[2];
        [[unroll]] for (uint h = 0; h < 2; h++)
            columns[h] = transpose(
                mat4(tile_weights[j][own + 32 * h], tile_weights[j][own + 32 * h + 8],
                     tile_weights[j][own + 32 * h + 16], tile_weights[j][own + 32 * h + 24]));
        [[unroll]] for (uint t = 0; t < 8; t++) {
            vec4 x = tile_x[j][first_line + 16 * t];
            [[unroll]] for (uint i = 0; i < 8; i++) sums[2 * t + i / 4] += columns[i / 4][i % 4] * x[i % 4];
        }
    }
}

void write_sum(uint group, uint weight_row, float sum, uint rows) {
    uint col = weight_row % args.width;
    // A row before the slice wraps round, and so is past its end too.
    uint row = group * args.phases + weight_row / args.width - args.skip - frame.first_row;
    if (weight_row >= args.end || row >= rows) return;
    sum += bias[row_at(SLOT_BIAS, 0) + col];
    if (args.adds != 0) sum += addend[row_at(SLOT_OTHER, row) + col];
    result[row_at(SLOT_RESULT, row) + col] = sum;
}

void main() {
    uint rows = rows_now(), id = gl_LocalInvocationID.x, start = frame.first_row + args.skip;
    uint first_group = start / args.phases + gl_WorkGroupID.y * CONV_GROUPS;
    uint last_group = (start + rows - 1) / args.phases;
    if (rows == 0 || first_group > last_group) return;
    uint reach = (args.taps - 1) * args.dilation;
    uint x_end = min(count_now(args.x_rows), last_group + 1 + reach - args.padding);
    uint first_output = args.first + gl_WorkGroupID.x * CONV_WEIGHT_ROWS;

    [[unroll]] for (uint i = 0; i < 16; i++) sums[i] = vec4(0);
    for (uint chunk = 0; chunk < args.channels; chunk += 16) {
        uint channel = chunk + id % 4 * 4;
        for (uint line = id / 4; line < CONV_GROUPS + reach; line += THREADS / 4) {
            uint row = first_group + line - args.padding;
            tile_x[id % 4][line] =
                row < x_end ? load_x(row_at(SLOT_X, row - args.x_first), channel) : vec4(0);
        }
        for (uint tap = 0; tap < args.taps; tap++) {
            for (uint line = id / 4; line < CONV_WEIGHT_ROWS; line += THREADS / 4) {
                uint row = min(first_output + line, args.end - 1) - args.first;
                tile_weights[id % 4][line] =
                    load_weights(row_at(SLOT_WEIGHTS, row) + tap * args.channels, channel);
            }
            barrier();
            multiply(id / 8 + tap * args.dilation);
            barrier();
        }
    }

    // Shifting the sums keeps them in registers without 64 copies of the writing code.
    [[dont_unroll]] for (uint i = 0; i < 16; i++) {
        [[unroll]] for (uint k = 0; k < 4; k++)
            write_sum(first_group + id / 8 + 16 * (i / 2), first_output + id % 8 + 32 * (i % 2) + 8 * k,
                      sums[0][k], rows);
        [[unroll]] for (uint k = 0; k < 15; k++) sums[k] = sums[k + 1];
    }
}
