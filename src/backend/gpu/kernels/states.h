/* Reading KV states, whose layout interface.h gives, and what a token sees of them. */
#pragma once

#include "common.h"

/* Below any score, but finite, so that the difference of two is not NaN. */
#define LOWEST_SCORE (-1e30f)

/* Where a softmax's weights become F16, they are raised by this power of two, clear of subnormals.
 */
#define WEIGHT_EXPONENT 12

DEVICE uint64_t head_at(gpu_state state, uint32_t page, uint32_t head) {
    return state.at + (uint64_t)page * state.page_bytes + (uint64_t)head * state.head_bytes;
}

DEVICE int has_nibbles(uint32_t type) {
    return type == STATE_Q4_0 || type == STATE_Q4_1;
}

/* The F16 step of a block type, for a column of a place. */
DEVICE uint64_t step_at(uint32_t type, uint64_t head, uint32_t size, uint32_t col, uint32_t place) {
    uint32_t codes = has_nibbles(type) ? PAGE_PLACES / 2 * size : PAGE_PLACES * size;
    return head + (codes + 2 * (col / 32 * PAGE_PLACES + place));
}

/* From a step of Q4_1 to its least value. */
DEVICE uint32_t steps_bytes(uint32_t size) {
    return 2 * size;
}

DEVICE float level_of_nibble(uint32_t type, uint32_t nibble) {
    return (float)((int32_t)(nibble & 15) - (type == STATE_Q4_0 ? 8 : 0));
}

/* Counted in numbers from the start of a head. */
DEVICE uint32_t key_index(uint32_t size, uint32_t place, uint32_t col) {
    return col < size / 8 * 8 ? (col / 8 * PAGE_PLACES + place) * 8 + col % 8
                              : col * PAGE_PLACES + place;
}

/* For Q8_0, these are the levels. */
DEVICE void load_state_octet(uint32_t type, uint64_t head, uint32_t octet, float *values) {
    if (type == STATE_F32) {
        unpack_floats(load_piece(head + (uint64_t)octet * 32), values);
        unpack_floats(load_piece(head + (uint64_t)octet * 32 + 16), values + 4);
    } else if (type == STATE_F16) {
        unpack_halves(load_piece(head + (uint64_t)octet * 16), 0, values);
    } else {
        uint64_t bytes = load_u64(head + (uint64_t)octet * 8);
        UNROLL
        for (int i = 0; i < 8; i++) values[i] = (float)signed_byte(word_of(bytes, i / 4), i % 4);
    }
}

/* Turns some of a key's levels, all of one block, into its numbers. */
DEVICE void scale_levels(uint32_t type, uint64_t step, uint32_t size, float *values, int count) {
    if (type < STATE_Q8) return;
    float factor = from_half(load_u16(step));
    float low = type == STATE_Q4_1 ? from_half(load_u16(step + steps_bytes(size))) : 0;
    UNROLL
    for (int i = 0; i < count; i++)
        values[i] = type == STATE_Q4_1 ? fused(values[i], factor, low) : values[i] * factor;
}

/* Columns 8 * run to 8 * run + 7 of a place. */
DEVICE void load_key_octet(uint32_t type, uint64_t head, uint32_t size, uint32_t run,
                           uint32_t place, float *values) {
    if (has_nibbles(type)) {
        uint32_t codes = load_u32(head + 4 * (run * PAGE_PLACES + place));
        UNROLL
        for (int i = 0; i < 8; i++) values[i] = level_of_nibble(type, codes >> 4 * i);
    } else {
        load_state_octet(type, head, run * PAGE_PLACES + place, values);
    }
    scale_levels(type, step_at(type, head, size, 8 * run, place), size, values, 8);
}

/* Turns the levels of places 8 * run to 8 * run + 7 of a column into their numbers. */
DEVICE void scale_places(uint32_t type, uint64_t head, uint32_t size, uint32_t run, uint32_t col,
                         float *values) {
    uint64_t at = step_at(type, head, size, col, 8 * run);
    float factors[8];
    unpack_halves(load_piece(at), 0, factors);
    UNROLL
    for (int i = 0; i < 8; i++) values[i] *= factors[i];
    if (type != STATE_Q4_1) return;
    unpack_halves(load_piece(at + steps_bytes(size)), 0, factors);
    UNROLL
    for (int i = 0; i < 8; i++) values[i] += factors[i];
}

/* Places 8 * run to 8 * run + 7 of a column. */
DEVICE void load_value_octet(uint32_t type, uint64_t head, uint32_t size, uint32_t run,
                             uint32_t col, float *values) {
    if (has_nibbles(type)) {
        uint64_t codes = load_u64(head + (run * size + col) / 2 * 8);
        UNROLL
        for (int i = 0; i < 8; i++)
            values[i] = level_of_nibble(type, word_of(codes, i / 4) >> col % 2 * 4 >> i % 4 * 8);
    } else {
        load_state_octet(type, head, run * size + col, values);
    }
    if (type >= STATE_Q8) scale_places(type, head, size, run, col, values);
}

/* The same from a head of keys, in a block type. */
DEVICE void load_latent_octet(uint32_t type, uint64_t head, uint32_t size, uint32_t run,
                              uint32_t col, float *values) {
    uint32_t shift = (uint32_t)has_nibbles(type);
    uint64_t at = head + (key_index(size, 8 * run, col) >> shift);
    UNROLL
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t byte = load_u8(at + (8 * i >> shift));
        values[i] = shift ? level_of_nibble(type, byte >> col % 2 * 4) : (float)(int8_t)byte;
    }
    scale_places(type, head, size, run, col, values);
}

DEVICE float load_key_number(uint32_t type, uint64_t head, uint32_t size, uint32_t place,
                             uint32_t col) {
    uint32_t index = key_index(size, place, col);
    if (type == STATE_F32) return load_float(head, index);
    if (type == STATE_F16) return from_half(load_u16(head + 2 * index));
    float value = type == STATE_Q8
                      ? (float)(int8_t)load_u8(head + index)
                      : level_of_nibble(type, load_u8(head + index / 2) >> col % 2 * 4);
    scale_levels(type, step_at(type, head, size, col, place), size, &value, 1);
    return value;
}

/* What a head's sink adds to a sum of weights that are relative to the score `highest`. */
DEVICE float sink_weight(const attention_arguments *a, uint32_t head, float highest) {
    return a->sinks ? exponential(load_float(a->sinks, head) - highest) : 0;
}

/* A token sees the positions [first, end); both are zero if it sees none, or is not sound. */
typedef struct {
    uint32_t sequence, first, end, is_sound;
} token_span;

DEVICE token_span span_of(const attention_arguments *a, uint32_t token) {
    token_span span = {load_id(a->sequences, token, 0), 0, 0, 0};
    int64_t position = (int32_t)load_id(a->positions, token, 0), window = a->window;
    if (span.sequence >= load_u32(a->sequence_count)) return span;
    int64_t length = (int32_t)load_id(a->lengths, span.sequence, 0);
    int64_t first = window && position >= window ? position - window + 1 : 0;
    int64_t last = (int32_t)load_id(a->positions, token, a->positions.cols - 1);
    int64_t end = a->causal ? last + 1 : window ? position + window : length;
    if (end > length) end = length;
    span.is_sound = first >= end || end <= (int64_t)a->pages.cols * PAGE_PLACES;
    if (first < end && span.is_sound) {
        span.first = (uint32_t)first;
        span.end = (uint32_t)end;
    }
    return span;
}

/* A bit for each place that the span covers, in the page at an index that it reaches. */
DEVICE uint32_t places_seen(token_span span, uint32_t index) {
    uint32_t start = index * PAGE_PLACES;
    return ~0u << (most(span.first, start) - start) &
           ~0u >> (start + PAGE_PLACES - least(span.end, start + PAGE_PLACES));
}

/* The same for the blocks that a token has chosen. */
DEVICE uint32_t places_chosen(const attention_arguments *a, uint32_t token, uint32_t index) {
    uint32_t size = CONSTANT(CONSTANT_BLOCK_SIZE), places = 0;
    if (!size) return ~0u;
    uint32_t bits = load_id(a->chosen, token, index / size) >> index % size * (PAGE_PLACES / size);
    for (uint32_t place = 0; place < PAGE_PLACES; place += size, bits >>= 1)
        places |= (bits & 1) * (~0u >> (32 - size)) << place;
    return places;
}

DEVICE uint64_t partial_at(const attention_arguments *a, uint32_t token, uint32_t head,
                           uint32_t split) {
    uint64_t index = ((uint64_t)token * a->kv_heads * a->group + head) * a->splits + split;
    return a->partials + index * (PARTIAL_HEADER_BYTES + 4 * a->value_size);
}
