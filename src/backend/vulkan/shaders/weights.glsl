// The one decoder of weights, for the rows that backend/planes.h lays out. Specialization constants
// give it a type's block_scheme, and it follows the formula in quant/types.h.

layout(constant_id = CONSTANT_LOW_BITS) const uint LOW_BITS = 4;
layout(constant_id = CONSTANT_HIGH_BITS) const uint HIGH_BITS = 0;
layout(constant_id = CONSTANT_CODE_OFFSET) const uint CODE_OFFSET = 0;
layout(constant_id = CONSTANT_UNIT_GROUPS) const uint UNIT_GROUPS = 1;
layout(constant_id = CONSTANT_BLOCK_UNITS) const uint BLOCK_UNITS = 1;
layout(constant_id = CONSTANT_SCALE_BITS) const uint SCALE_BITS = 0;
layout(constant_id = CONSTANT_SCALE_OFFSET) const uint SCALE_OFFSET = 0;
layout(constant_id = CONSTANT_HAS_MIN) const bool HAS_MIN = false;
layout(constant_id = CONSTANT_BF16) const bool BF16 = false;
layout(constant_id = CONSTANT_CODEBOOK) const uint CODEBOOK_0 = 0;
layout(constant_id = CONSTANT_CODEBOOK + 1) const uint CODEBOOK_1 = 0;
layout(constant_id = CONSTANT_CODEBOOK + 2) const uint CODEBOOK_2 = 0;
layout(constant_id = CONSTANT_CODEBOOK + 3) const uint CODEBOOK_3 = 0;
layout(constant_id = CONSTANT_CELL_WEIGHTS) const uint CELL_WEIGHTS = 0;
layout(constant_id = CONSTANT_CELL_BITS) const uint CELL_BITS = 8;
layout(constant_id = CONSTANT_CELL_SIGNS) const bool CELL_SIGNS = false;
layout(constant_id = CONSTANT_UNIT_HIGH_BITS) const uint UNIT_HIGH_BITS = 0;
layout(constant_id = CONSTANT_UNIT_SCALE_BITS) const uint UNIT_SCALE_BITS = 0;
layout(constant_id = CONSTANT_SCALE_SHIFT) const uint SCALE_SHIFT = 0;
layout(constant_id = CONSTANT_E4M3) const bool E4M3 = false;

const bool QUANTIZED = LOW_BITS <= 8;
const bool HAS_LATTICE = CELL_WEIGHTS != 0;
const bool HAS_CODEBOOK = (CODEBOOK_0 | CODEBOOK_1 | CODEBOOK_2 | CODEBOOK_3) != 0;

INPUT(SLOT_WEIGHTS, uint, weight_1);
INPUT(SLOT_WEIGHTS, uvec2, weight_2);
INPUT(SLOT_WEIGHTS, uvec4, weight_4);
INPUT(SLOT_GATES, uint, gate_1);
INPUT(SLOT_GATES, uvec2, gate_2);
INPUT(SLOT_GATES, uvec4, gate_4);
INPUT(SLOT_LATTICE, uint, lattice);

#define LOAD(width, slot, at) \
    ((slot) == SLOT_GATES ? gate_##width[(at) / width] : weight_##width[(at) / width])

shared uint codebook[16];

// Every invocation of the workgroup calls this before it decodes.
void prepare_decoder() {
    if (!HAS_CODEBOOK) return;
    uvec4 words = uvec4(CODEBOOK_0, CODEBOOK_1, CODEBOOK_2, CODEBOOK_3);
    for (uint i = gl_LocalInvocationID.x; i < 16; i += gl_WorkGroupSize.x)
        codebook[i] = words[i / 4] >> i % 4 * 8 & 0xffu;
    barrier();
}

struct weight_unit {
    uvec4 low[8];
    uvec2 high;
    uvec2 fields;      // the words that hold its factors, and its scales
    vec2 scales, mins; // d * scale and dmin * min, for each half
};

vec2 widen_pair(uint word) {
    return BF16 ? uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u)) : unpackHalf2x16(word);
}

const uint FIELDS = HAS_MIN ? 2 : 1;
const uint FACTOR_BITS = 16 * FIELDS;

// Only loads, so that other work may go on until the unit is needed. `row` is counted through all
// the matrices, and is one of those that are bound.
weight_unit fetch_unit(uint slot, uint row, uint index) {
    weight_unit unit;
    uint at = row_at(slot, row - args.first), low = at + index * LOW_BITS;
    if (LOW_BITS == 1) unit.low[0].x = LOAD(1, slot, low);
    if (LOW_BITS == 2) unit.low[0].xy = LOAD(2, slot, low);
    [[unroll]] for (uint i = 0; i < LOW_BITS / 4; i++) unit.low[i] = LOAD(4, slot, low + 4 * i);
    if (HIGH_BITS == 2)
        unit.high = LOAD(2, slot, at + args.high_at + 2 * index);
    else if (UNIT_HIGH_BITS != 0)
        unit.high.x = LOAD(1, slot, at + args.high_at + index * UNIT_HIGH_BITS / 32);
    if (QUANTIZED && !E4M3)
        unit.fields.x = LOAD(1, slot, at + args.factors_at + index / BLOCK_UNITS * FACTOR_BITS / 32);
    if (SCALE_BITS != 0)
        unit.fields.y = LOAD(1, slot, at + args.scales_at + index * UNIT_SCALE_BITS / 32);
    return unit;
}

// A lattice's record: where its signs and its cells' high bits start, and its scales.
const uint CELLS = CELL_WEIGHTS == 8 ? 4 : 8, SIGNS_AT = 8 * CELLS;
const uint CELL_HIGHS_AT = SIGNS_AT + (CELL_SIGNS ? 32 : 0);
const uint NIBBLES_AT = CELL_HIGHS_AT + CELLS * (CELL_BITS - 8);

// Bits of that record, which lie in one plane, after decode_factors.
uint record_bits(weight_unit unit, uint at, uint count) {
    const uint high_at = 32 * LOW_BITS, last_at = high_at + UNIT_HIGH_BITS;
    uint word = at < high_at   ? (at < 32 ? unit.low[0].x : unit.low[0].y) >> at % 32
                : at < last_at ? unit.high.x >> (at - high_at) % 32
                               : unit.fields.y >> (at - last_at) % 32;
    return word & (1u << count) - 1;
}

// Halved, since the codebook is doubled.
float e4m3_scale(uint bits) {
    return bits < 8 ? float(bits) / 1024 : uintBitsToFloat((bits << 20) + (127 - 8 << 23));
}

void decode_factors(uint index, inout weight_unit unit) {
    if (!QUANTIZED) return;
    vec2 d = E4M3 ? vec2(1) : widen_pair(unit.fields.x >> index / BLOCK_UNITS * FACTOR_BITS % 32);
    unit.scales = d.xx;
    unit.mins = HAS_MIN ? d.yy : vec2(0);
    if (SCALE_BITS == 0) return;
    uint word = unit.fields.y >> index * UNIT_SCALE_BITS % 32;
    if (HAS_LATTICE) {
        unit.fields.y = word;
        if (UNIT_HIGH_BITS != 0) unit.high.x >>= index * UNIT_HIGH_BITS % 32;
        uvec2 nibbles = uvec2(record_bits(unit, NIBBLES_AT, 4),
                              record_bits(unit, NIBBLES_AT + 4 * (UNIT_GROUPS - 1), 4));
        unit.scales *= vec2(2 * nibbles + 1) * uintBitsToFloat(127 - SCALE_SHIFT << 23);
        return;
    }
    uvec2 groups = uvec2(word, word >> (UNIT_GROUPS - 1) * FIELDS * SCALE_BITS);
    const uint mask = (1u << SCALE_BITS) - 1;
    if (E4M3)
        unit.scales = vec2(e4m3_scale(groups.x & mask), e4m3_scale(groups.y & mask));
    else
        unit.scales *= vec2(ivec2(groups & mask) - int(SCALE_OFFSET));
    if (HAS_MIN) unit.mins *= vec2(groups >> SCALE_BITS & mask);
}

weight_unit load_unit(uint slot, uint row, uint index) {
    weight_unit unit = fetch_unit(slot, row, index);
    decode_factors(index, unit);
    return unit;
}

uint plane_bytes(uint word, uint bits, uint j) {
    return word >> bits * (j / bits) & ((1u << bits) - 1) * 0x01010101u;
}

uint lattice_levels(weight_unit unit, uint j) {
    const uint words = 8 / CELLS, cell = j / words;
    uint high = record_bits(unit, CELL_HIGHS_AT + cell * (CELL_BITS - 8), CELL_BITS - 8 & 7);
    uint index = record_bits(unit, 8 * cell, 8) | high << 8;
    uint levels = lattice[row_at(SLOT_LATTICE, 0) + index * words + j % words];
    if (!CELL_SIGNS) return levels;
    // The product moves bit i to byte i. No level is zero, so negating one carries nothing.
    uint signs = record_bits(unit, SIGNS_AT + 4 * j, 4) * 0x00204081u & 0x01010101u;
    return (levels ^ signs * 0xffu) + signs;
}

// The levels of weights 4j to 4j + 3, as signed bytes.
uint unit_levels(weight_unit unit, uint j) {
    if (HAS_LATTICE) return lattice_levels(unit, j);
    uint codes = plane_bytes(unit.low[j % LOW_BITS / 4][j % LOW_BITS % 4], LOW_BITS, j);
    if (HIGH_BITS != 0)
        codes |= plane_bytes(unit.high[j & HIGH_BITS - 1 & 1], max(HIGH_BITS, 1), j) << LOW_BITS;
    if (HAS_CODEBOOK)
        return codebook[codes & 0xff] | codebook[codes >> 8 & 0xff] << 8 |
               codebook[codes >> 16 & 0xff] << 16 | codebook[codes >> 24] << 24;
    return CODE_OFFSET == 0 ? codes : codes + (128 - CODE_OFFSET) * 0x01010101u ^ 0x80808080u;
}

uvec4 half_levels(weight_unit unit, uint i) {
    return uvec4(unit_levels(unit, 4 * i), unit_levels(unit, 4 * i + 1),
                 unit_levels(unit, 4 * i + 2), unit_levels(unit, 4 * i + 3));
}

// Weights 4j to 4j + 3.
vec4 unit_weights(weight_unit unit, uint j) {
    if (LOW_BITS == 32) return uintBitsToFloat(unit.low[j]);
    if (LOW_BITS == 16) {
        uvec2 words = j % 2 == 0 ? unit.low[j / 2].xy : unit.low[j / 2].zw;
        return vec4(widen_pair(words.x), widen_pair(words.y));
    }
    vec4 scaled = unit.scales[j / 4] * unpack_bytes(unit_levels(unit, j));
    return HAS_MIN ? scaled - unit.mins[j / 4] : scaled;
}

uint row_units() {
    return (args.cols + UNIT_WEIGHTS - 1) / UNIT_WEIGHTS;
}

bool is_bound(uint row) {
    return row >= args.first && row < args.end;
}
