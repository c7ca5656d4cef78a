// Activations in int8, and their products with weights. It needs activations.glsl, and the
// extension GL_EXT_spirv_intrinsics.

// OpSDot, by number, since older compilers lack GL_EXT_integer_dot_product. Format 0 is four bytes.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019],
                  id = 4450)
int signed_dot(uint a, uint b, spirv_literal int format);

int dot_of_half(uvec4 a, uvec4 b) {
    return signed_dot(a.x, b.x, 0) + signed_dot(a.y, b.y, 0) + signed_dot(a.z, b.z, 0) +
           signed_dot(a.w, b.w, 0);
}

struct rounded_unit {
    uvec4 levels[2];
    float step;  // NaN if the unit has one
    vec2 totals; // of each half
};

// Adding this leaves the nearest whole number in a float's lowest bits.
const float ROUNDER = 12582912.0;

rounded_unit round_unit(uint from, uint index) {
    vec4 x[8];
    uint bits = 0;
    [[unroll]] for (uint j = 0; j < 8; j++) {
        x[j] = load_x(from, index * UNIT_WEIGHTS + 4 * j);
        bits = max(bits, largest_magnitude_bits(x[j]));
    }
    rounded_unit unit;
    unit.step = uintBitsToFloat(bits) / 127;
    float inverse = unit.step == 0 ? 0 : 1 / unit.step;
    [[unroll]] for (uint j = 0; j < 8; j++)
        unit.levels[j / 4][j % 4] = pack_bytes(floatBitsToInt(x[j] * inverse + ROUNDER));
    [[unroll]] for (uint i = 0; i < 2; i++)
        unit.totals[i] = unit.step * float(dot_of_half(unit.levels[i], uvec4(0x01010101u)));
    return unit;
}

// Where round.comp puts a unit, in fours of words. `index` is counted through the token's parts.
uint rounded_at(uint slot, uint token, uint index) {
    return (row_at(slot, token) + index * args.unit_stride) / 4;
}

INPUT(SLOT_X, uvec4, rounded);

// Of an item's first unit.
uint rounded_item_at(uint item) {
    return rounded_at(SLOT_X, item / items_per_token(), item % args.parts * args.cols / UNIT_WEIGHTS);
}

rounded_unit load_rounded(uint item_at, uint index) {
    uint from = item_at + index * (args.unit_stride / 4);
    vec3 factors = uintBitsToFloat(rounded[from + 2].xyz);
    return rounded_unit(uvec4[](rounded[from], rounded[from + 1]), factors.x, factors.yz);
}
