// What the shaders of attention share: their operands, and what a token sees of them.

#include "states.glsl"

layout(constant_id = CONSTANT_LATENT) const bool LATENT = false;

UPDATED(SLOT_RESULT, float, result);
INPUT(1, float, queries);
INPUT(2, uint, key_1);
INPUT(2, uvec2, key_2);
INPUT(2, uvec4, key_4);
INPUT(3, uint, value_1);
INPUT(3, uvec2, value_2);
INPUT(3, uvec4, value_4);
INPUT(4, int, positions);
INPUT(5, uint, sequences);
INPUT(6, int, lengths);
INPUT(7, uint, pages);
INPUT(SLOT_EXTRA, uint, extra);

const uint NONE = 0xffffffffu;
const float LOWEST = -3e38;

#define LOAD(width, at) (is_key ? key_##width[(at) / width] : value_##width[(at) / width])

float load_half(bool is_key, uint at, uint index) {
    return unpackHalf2x16(LOAD(1, at + index / 2) >> index % 2 * 16).x;
}

uint block_at(bool is_key, uint block) {
    return is_key ? row_at(2, 0) + block * block_words(KEY_TYPE, args.key_size)
                  : row_at(3, 0) + block * block_words(VALUE_TYPE, args.value_size);
}

// Four columns of a key or a value. Those past the last of a key are zero.
vec4 load_four(bool is_key, uint block, uint token, uint col) {
    is_key = is_key || LATENT;
    uint type = is_key ? KEY_TYPE : VALUE_TYPE, size = is_key ? args.key_size : args.value_size;
    uint at = block_at(is_key, block);
    uint place = place_in_block(is_key, ALIGNED ? size / 4 * 4 : size, token, col);
    if (type >= STATE_Q8) {
        float step = load_half(is_key, at, step_in_block(type, size, token, col));
        if (type == STATE_Q8) return unpack_bytes(LOAD(1, at + place / 4)) * step;
        vec4 codes = vec4(uvec4(LOAD(1, at + place / 8) >> place % 8 * 4) >> uvec4(0, 4, 8, 12) & 15u);
        if (type == STATE_Q4_0) return (codes - 8) * step;
        return codes * step + load_half(is_key, at, least_in_block(size, token, col));
    }
    if (ALIGNED)
        return type == STATE_F32 ? uintBitsToFloat(LOAD(4, at + place))
                                 : unpack_halves(LOAD(2, at + place / 2));
    vec4 four = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++)
        if (col + i < size)
            four[i] = type == STATE_F32 ? uintBitsToFloat(LOAD(1, at + place + i))
                                        : load_half(is_key, at, place + i);
    return four;
}

uint group_size() {
    return args.heads / args.kv_heads;
}

// As attention_span in graph.h, in 32 bits.
uvec3 span_of(uint token) {
    const uvec3 nothing = uvec3(0, 0, NONE);
    if (token >= rows_now()) return nothing;
    uint sequence = sequences[row_at(5, token)];
    if (!check_index(sequence, count_now(args.sequences))) return nothing;
    int position = positions[row_at(4, token)], end = lengths[row_at(6, sequence)];
    int last = positions[row_at(4, token) + args.last_col];
    int window = int(args.window), reach = args.causal != 0 ? 1 : window;
    int first = window != 0 && position >= window ? position - window + 1 : 0;
    if (reach != 0 && last <= 0x7fffffff - reach) end = min(end, last + reach);
    if (first >= end || !check_index(uint(end - 1) / PAGE_TOKENS, args.table_pages)) return nothing;
    return uvec3(first, end, sequence);
}

bool has_chosen(uint token, uint position) {
    if (args.block_size == 0) return true;
    uint block = position >> findLSB(args.block_size);
    return (extra[row_at(SLOT_EXTRA, token) + block / 32] >> block % 32 & 1) != 0;
}

// What a head's sink adds to a sum of weights that are relative to the score `highest`.
float sink_weight(uint head, float highest) {
    if (args.sinks == 0) return 0;
    return exp(at_most(uintBitsToFloat(extra[row_at(SLOT_EXTRA, 0) + head]) - highest, 80));
}

// A split's part of a head is its sums, its highest score and its total.
uint part_at(uint token, uint head, uint split) {
    return row_at(0, token) + (head * args.splits + split) * (args.value_size + 2);
}
