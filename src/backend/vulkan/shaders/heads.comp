// A rotation, a store in a KV state, or one and then the other. A workgroup takes up to 512
// columns of one head of one row, and each invocation four columns.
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

shared vec4 fours[THREADS];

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

// The invocation's block of 32: its first number of the largest magnitude, and its range.
void survey_block(out float peak, out float low, out float high) {
    uint first = gl_LocalInvocationID.x / 8 * 8;
    peak = low = high = fours[first].x;
    for (uint i = 1; i < 32; i++) {
        float value = fours[first + i / 4][i % 4];
        if (magnitude_bits(value) > magnitude_bits(peak)) peak = value;
        low = min(low, value);
        high = max(high, value);
    }
}

// As quant/fit.c rounds. A NaN makes the step NaN.
void store_codes(uint at, uint place, uint token, uint col, vec4 values) {
    float peak, low, high;
    survey_block(peak, low, high);
    bool is_ranged = KEY_TYPE == STATE_Q4_1 && magnitude_bits(peak) < INFINITY_BITS;
    float step = KEY_TYPE == STATE_Q8 ? abs(peak) / 127 : is_ranged ? (high - low) / 15 : peak / -8;
    if (KEY_TYPE == STATE_Q8) {
        result[at + place / 4] = pack_bytes(whole_steps(values, step));
    } else {
        float inverse = abs(step) < 1.17549435e-38 ? 0 : 1 / step;
        precise vec4 levels = is_ranged ? (values - low) * inverse + 0.5 : values * inverse + 8.5;
        uvec4 codes = min(uvec4(levels), 15u) << uvec4(0, 4, 8, 12);
        result_halves[2 * at + place / 4] = uint16_t(codes.x | codes.y | codes.z | codes.w);
    }
    if (col % 32 != 0) return;
    uint size = args.head_size;
    result_halves[2 * at + step_in_block(KEY_TYPE, size, token, col)] = uint16_t(half_bits(step));
    if (KEY_TYPE == STATE_Q4_1)
        result_halves[2 * at + least_in_block(size, token, col)] = uint16_t(half_bits(low));
}

void store(uint slot, uint head, uint col, vec4 values) {
    const bool is_key = MODE == HEADS_TO_KEYS;
    uint size = args.head_size, token = slot % PAGE_TOKENS;
    uint block = slot / PAGE_TOKENS * gl_NumWorkGroups.x + head;
    uint at = row_at(0, 0) + block * block_words(KEY_TYPE, size);
    uint place = place_in_block(is_key, size, token, col);
    if (KEY_TYPE >= STATE_Q8) {
        store_codes(at, place, token, col, values);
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
    uint row = gl_WorkGroupID.y, head = gl_WorkGroupID.x;
    uint col = 4 * (gl_WorkGroupID.z * THREADS + gl_LocalInvocationID.x);
    if (row >= rows_now()) return;
    vec4 values = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (col + i >= args.head_size) continue;
        values[i] = rotated(row, head, col + i);
        if (MODE == HEADS_TO_ROWS)
            result[row_at(0, row) + head * args.head_size + col + i] = floatBitsToUint(values[i]);
    }
    if (MODE == HEADS_TO_ROWS) return;
    if (KEY_TYPE >= STATE_Q8) {
        fours[gl_LocalInvocationID.x] = values;
        barrier();
    }
    uint slot = slots[row_at(3, row)];
    if (col < args.head_size && check_index(slot, args.slots)) store(slot, head, col, values);
}
