// The layout of a KV state. A page holds one block for each head. Values lie token after token.
// Keys lie four columns at a time, so that invocations with neighbouring tokens read neighbouring
// bytes. In the quantized types, a block's steps follow all of its codes, and Q4_1's least values
// follow those.

const uint PAGE_TOKENS = 32;

layout(constant_id = CONSTANT_KEY_TYPE) const uint KEY_TYPE = 0;
layout(constant_id = CONSTANT_VALUE_TYPE) const uint VALUE_TYPE = 0;

uint block_words(uint type, uint size) {
    if (type < STATE_Q8) return type == STATE_F32 ? 32 * size : 16 * size;
    return (type == STATE_Q8 ? 17 : type == STATE_Q4_0 ? 9 : 10) * size / 2;
}

// Counted in numbers from the block's start.
uint place_in_block(bool is_key, uint size, uint token, uint col) {
    if (is_key && size % 4 == 0) return (col / 4 * PAGE_TOKENS + token) * 4 + col % 4;
    return token * size + col;
}

// Counted in halves from the block's start.
uint step_in_block(uint type, uint size, uint token, uint col) {
    return (type == STATE_Q8 ? 16 : 8) * size + col / 32 * PAGE_TOKENS + token;
}

uint least_in_block(uint size, uint token, uint col) {
    return step_in_block(STATE_Q4_1, size, token, col) + size;
}
