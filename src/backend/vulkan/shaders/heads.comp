// A rotation, a store in a KV state, or one and then the other. A workgroup takes one head of one
// row, and each invocation four columns.
#version 450
#extension GL_EXT_shader_16bit_storage : require
#define ARGUMENTS heads_arguments
#include "common.glsl"
#include "states.glsl"

layout(local_size_x = THREADS) in;

RESULT(uint, result);
RESULT(uint16_t, result_halves);
INPUT(1, float, x);
INPUT(2, float, table);
INPUT(3, uint, slots);

shared uint largest[THREADS];

float rotated(uint row, uint head, uint col) {
    uint from = row_at(1, row) + head * args.head_size, pairs = args.pairs;
    if (col >= 2 * pairs) return x[from + col];
    uint pair = args.halves != 0 ? col % pairs : col / 2;
    uint first = args.halves != 0 ? pair : 2 * pair;
    float a = x[from + first], b = x[from + first + (args.halves != 0 ? pairs : 1)];
    float cosine = table[row_at(2, row) + pair], sine = table[row_at(2, row) + pairs + pair];
    return col == first ? a * cosine - b * sine : a * sine + b * cosine;
}

// To the nearest, which packHalf2x16 does not promise.
uint half_bits(float value) {
    uint bits = magnitude_bits(value), sign = floatBitsToUint(value) >> 31 << 15;
    if (bits > INFINITY_BITS) return 0x7e00u;
    if (bits < 0x38800000u) return sign | uint(roundEven(abs(value) * 16777216.0));
    return sign | min((bits - 0x38000000u + 0xfffu + (bits >> 13 & 1)) >> 13, 0x7c00u);
}

void store(uint slot, uint head, uint col, vec4 values) {
    const bool is_key = MODE == HEADS_TO_KEYS;
    uint size = args.head_size, token = slot % PAGE_TOKENS;
    uint block = slot / PAGE_TOKENS * gl_NumWorkGroups.x + head;
    uint at = frame.at[0] + block * block_words(KEY_TYPE, size);
    uint place = place_in_block(is_key, size, token, col);
    if (KEY_TYPE == STATE_Q8) {
        uint bits = 0;
        [[unroll]] for (uint i = 0; i < 8; i++) bits = max(bits, largest[col / 32 * 8 + i]);
        float step = uintBitsToFloat(bits) / 127;
        result[at + place / 4] = pack_bytes(whole_steps(values, step));
        if (col % 32 == 0)
            result_halves[2 * at + step_in_block(size, token, col)] = uint16_t(half_bits(step));
        return;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (col + i >= size) continue;
        if (KEY_TYPE == STATE_F32)
            result[at + place + i] = floatBitsToUint(values[i]);
        else
            result_halves[2 * at + place + i] = uint16_t(half_bits(values[i]));
    }
}

void main() {
    uint row = gl_WorkGroupID.y, head = gl_WorkGroupID.x, col = 4 * gl_LocalInvocationID.x;
    if (row >= rows_now()) return;
    vec4 values = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (col + i >= args.head_size) continue;
        values[i] = rotated(row, head, col + i);
        if (MODE == HEADS_TO_ROWS)
            result[row_at(0, row) + head * args.head_size + col + i] = floatBitsToUint(values[i]);
    }
    if (MODE == HEADS_TO_ROWS) return;
    if (KEY_TYPE == STATE_Q8) {
        largest[gl_LocalInvocationID.x] = largest_magnitude_bits(values);
        barrier();
    }
    uint slot = slots[row_at(3, row)];
    if (col < args.head_size && check_index(slot, args.slots)) store(slot, head, col, values);
}
