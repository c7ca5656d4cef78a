// What every shader starts with. Define ARGUMENTS, as a structure of interface.h, first.
#extension GL_EXT_control_flow_attributes : require

#include "interface.h"

#define INPUT(slot, type, name) layout(binding = slot) readonly buffer name##_block { type name[]; }
#define UPDATED(slot, type, name) layout(binding = slot) buffer name##_block { type name[]; }
#define RESULT(type, name) \
    layout(binding = SLOT_RESULT) writeonly buffer name##_block { type name[]; }

layout(push_constant) uniform push_block {
    dispatch_frame frame;
    ARGUMENTS args;
};

INPUT(SLOT_SIZES, uint, symbol_sizes);
layout(binding = SLOT_FAULT) writeonly buffer fault_block { uint fault; };

layout(constant_id = CONSTANT_MODE) const uint MODE = 0;
layout(constant_id = CONSTANT_ALIGNED) const bool ALIGNED = false;

uint count_now(uint count) {
    return count >= COUNT_OF_SYMBOL ? symbol_sizes[count - COUNT_OF_SYMBOL] : count;
}

// The rows of this dispatch, in this run.
uint rows_now() {
    return min(max(count_now(frame.rows), frame.first_row) - frame.first_row, frame.most_rows);
}

uint row_at(uint slot, uint row) {
    return (frame.places[slot] & (1u << START_BITS) - 1) + row * (frame.places[slot] >> START_BITS);
}

// A negative index, read as unsigned, is out of range too.
bool check_index(uint index, uint count) {
    if (index >= count) fault = 1;
    return index < count;
}

// These order as the magnitudes do, with NaN above infinity. A compiler may assume that floats are
// never NaN, so tests for it are made on the bits.
uint magnitude_bits(float x) {
    return floatBitsToUint(x) & 0x7fffffffu;
}

uint largest_magnitude_bits(vec4 x) {
    uvec4 bits = floatBitsToUint(x) & 0x7fffffffu;
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

const uint INFINITY_BITS = 0x7f800000u, NAN_BITS = 0x7fc00000u;

// Ordered as graph.h ranks scores: NaN above all, and both zeros equal.
uint rank_key(uint bits) {
    uint magnitude = bits & 0x7fffffffu;
    if (magnitude > INFINITY_BITS) return ~0u;
    return bits >> 31 != 0 ? 0x80000000u - magnitude : 0x80000000u + magnitude;
}

vec4 unpack_bytes(uint word) {
    int bytes = int(word);
    return vec4(bitfieldExtract(bytes, 0, 8), bitfieldExtract(bytes, 8, 8),
                bitfieldExtract(bytes, 16, 8), bytes >> 24);
}

vec4 unpack_halves(uvec2 words) {
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

// Rounds x / step to whole numbers, where no x is above 127 steps.
ivec4 whole_steps(vec4 x, float step) {
    vec4 steps = x * (step == 0 ? 0 : 1 / step);
    return clamp(ivec4(steps + sign(steps) * 0.5), -127, 127);
}

uint pack_bytes(ivec4 levels) {
    uvec4 bytes = uvec4(levels) & 0xffu;
    return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

float fused(float a, float b, float c) {
    precise float sum = a * b + c;
    return sum;
}

float at_most(float x, float limit) {
    return magnitude_bits(x) > INFINITY_BITS ? x : min(x, limit);
}

// The built-in tanh and sine are too loose, and on some drivers tanh is NaN for large x.
#define REAL float
#define KIND uint
#define SCALAR_FUNCTION
#define NOT_A_NUMBER uintBitsToFloat(NAN_BITS)
#define splat(c) (c)
#define pick(test, a, b) ((test) ? (a) : (b))
#define nearest_product(a, b) roundEven((a) * (b))
#define quotient(a, b) ((a) / (b))
#define exponential(x) exp(x)
#define square_root(x) sqrt(x)
#include "backend/scalar_functions.h"

float activate(uint mode, float x) {
    return activated(mode - MAP_ACTIVATION, x);
}
