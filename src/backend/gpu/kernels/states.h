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

/* The F16 step of Q8_0 for a column of a place. */
DEVICE uint64_t step_at(uint64_t head, uint32_t size, uint32_t col, uint32_t place) {
    return head + (PAGE_PLACES * size + 2 * (col / 32 * PAGE_PLACES + place));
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

/* Columns 8 * run to 8 * run + 7 of a place. */
DEVICE void load_key_octet(uint32_t type, uint64_t head, uint32_t size, uint32_t run,
                           uint32_t place, float *values) {
    load_state_octet(type, head, run * PAGE_PLACES + place, values);
    if (type != STATE_Q8) return;
    float step = from_half(load_u16(step_at(head, size, 8 * run, place)));
    UNROLL
    for (int i = 0; i < 8; i++) values[i] *= step;
}

/* Places 8 * run to 8 * run + 7 of a column. */
DEVICE void load_value_octet(uint32_t type, uint64_t head, uint32_t size, uint32_t run,
                             uint32_t col, float *values) {
    load_state_octet(type, head, run * size + col, values);
    if (type != STATE_Q8) return;
    float steps[8];
    unpack_halves(load_piece(step_at(head, size, col, 8 * run)), 0, steps);
    UNROLL
    for (int i = 0; i < 8; i++) values[i] *= steps[i];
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
    int64_t end = a->causal ? position + 1 : window ? position + window : length;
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

DEVICE uint64_t partial_at(const attention_arguments *a, uint32_t token, uint32_t head,
                           uint32_t split) {
    uint64_t index = ((uint64_t)token * a->kv_heads * a->group + head) * a->splits + split;
    return a->partials + index * (PARTIAL_HEADER_BYTES + 4 * a->value_size);
}
