/* Pages that are decoded to F32 before the products of floats read them: 4-bit keys and values, and
 * values that are part of the keys. */
#pragma once

#include "backend/cpu/kernels/attention_bytes.h"
#include "backend/cpu/kernels/attention_floats.h"

enum { CODE_BYTES = KV_BLOCK / 2, HALVES_BYTES = 2 * PAGE_TOKENS };

ALWAYS_INLINE bool in_nibbles(tensor_type type) {
    return type == TYPE_Q4_0 || type == TYPE_Q4_1;
}

/* Of a block of a whole page. */
ALWAYS_INLINE size_t nibbles_at(tensor_type type) {
    return (type == TYPE_Q4_1 ? 2 : 1) * HALVES_BYTES;
}

ALWAYS_INLINE size_t nibble_block_bytes(tensor_type type) {
    return nibbles_at(type) + CODE_BYTES * PAGE_TOKENS;
}

/* Code i is nibble i / 4 of word i % 4, so that a vector takes whole copies of the words. */
static void store_nibbles(tensor_type type, bool is_key, const float *x, size_t size, size_t place,
                          uint8_t *head) {
    size_t halves = nibbles_at(type) / HALVES_BYTES;
    for (size_t at = 0; at < size; at += KV_BLOCK, head += nibble_block_bytes(type)) {
        uint8_t block[4 + CODE_BYTES];
        type_encode_row(type, x + at, KV_BLOCK, block);
        scatter(block, halves, 2, HALVES_BYTES, head + 2 * place);
        uint32_t words[4] = {0};
        for (unsigned i = 0; i < KV_BLOCK; i++) {
            uint32_t code = block[2 * halves + i % CODE_BYTES] >> i / CODE_BYTES * 4 & 15;
            words[i % 4] |= code << i / 4 * 4;
        }
        if (is_key)
            scatter(words, 4, 4, 4 * PAGE_TOKENS, head + nibbles_at(type) + 4 * place);
        else
            memcpy(head + nibbles_at(type) + CODE_BYTES * place, words, sizeof words);
    }
}

ALWAYS_INLINE vf load_minimums(tensor_type type, const uint8_t *block, size_t place, vf scales) {
    return type == TYPE_Q4_1 ? load_f16(block + HALVES_BYTES + 2 * place) : scales * -8.0f;
}

/* Columns [column, column + LANES) of the keys at LANES places, a column in each vector. */
ALWAYS_INLINE void load_keys(tensor_type type, const uint8_t *page, size_t size, size_t column,
                             size_t place, vf *columns) {
    size_t first = column % KV_BLOCK;
    if (in_nibbles(type)) {
        const uint8_t *block = page + column / KV_BLOCK * nibble_block_bytes(type);
        vf scales = load_f16(block + 2 * place), least = load_minimums(type, block, place, scales);
        UNROLL
        for (size_t i = 0; i < LANES; i++) {
            vu words = (vu)load_i(block + nibbles_at(type) + 4 * (i % 4 * PAGE_TOKENS + place));
            vu codes = words >> (uint32_t)first >> (uint32_t)(i / 4 * 4) & 15;
            columns[i] = fma_f(to_float((vi)codes), scales, least);
        }
    } else if (type == TYPE_Q8_0) {
        size_t row = place % PANEL_ROWS, index = (place / PANEL_ROWS * size + column) / KV_BLOCK;
        const uint8_t *block = page + index * packed_block_size(KEY_SCHEME) * PANEL_ROWS;
        vf scales = load_f16(block + 2 * row);
        UNROLL
        for (size_t i = 0; i < LANES; i++) {
            vu quads = (vu)load_i(block + 2 * PANEL_ROWS + (first + i) / 4 * LINE_BYTES + 4 * row);
            columns[i] = to_float((vi)(quads >> (uint32_t)(i % 4 * 8) & 255) - 128) * scales;
        }
    } else {
        UNROLL
        for (size_t i = 0; i < LANES; i++)
            columns[i] = load_kv(type, page, MIN(column + i, size - 1) * PAGE_TOKENS + place);
    }
}

/* Each round interleaves the first half of the vectors with the second. */
ALWAYS_INLINE void transpose(vf *square) {
#if LANES == 16
#define ZIP(a, b, n) \
    __builtin_shufflevector(a, b, ZIP_4(n), ZIP_4((n) + 2), ZIP_4((n) + 4), ZIP_4((n) + 6))
#elif LANES == 8
#define ZIP(a, b, n) __builtin_shufflevector(a, b, ZIP_4(n), ZIP_4((n) + 2))
#else
#define ZIP(a, b, n) __builtin_shufflevector(a, b, ZIP_4(n))
#endif
#define ZIP_4(n) (n), (n) + LANES, (n) + 1, (n) + 1 + LANES
    UNROLL
    for (int round = 1; round < LANES; round *= 2) {
        vf mixed[LANES];
        UNROLL
        for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = ZIP(square[i], square[i + LANES / 2], 0);
            mixed[2 * i + 1] = ZIP(square[i], square[i + LANES / 2], LANES / 2);
        }
        UNROLL
        for (int i = 0; i < LANES; i++) square[i] = mixed[i];
    }
}

ALWAYS_INLINE void stage_from_keys(tensor_type type, bool as_values, const attention_segment *s,
                                   const uint8_t *page) {
    size_t size = as_values ? s->value_size : s->key_size, key_size = s->key_size;
    float *staged = s->staged;
    for (size_t column = 0; column < size; column += LANES)
        for (size_t place = 0; place < PAGE_TOKENS; place += LANES) {
            vf square[LANES];
            load_keys(type, page, key_size, column, place, square);
            if (as_values) transpose(square);
            /* A value's last vector may be cut short, so it has whole vectors' room. */
            float *to = staged + (as_values ? place * round_up(size, LANES) + column
                                            : column * PAGE_TOKENS + place);
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                store_f(to + i * (as_values ? round_up(size, LANES) : PAGE_TOKENS), square[i]);
        }
}

static void stage_keys(const attention_segment *segment, const uint8_t *page) {
    stage_from_keys(segment->key_type == TYPE_Q4_0 ? TYPE_Q4_0 : TYPE_Q4_1, false, segment, page);
}

static void stage_latent(const attention_segment *segment, const uint8_t *page) {
    if (segment->key_type == TYPE_F16)
        stage_from_keys(TYPE_F16, true, segment, page);
    else
        stage_from_keys(segment->key_type, true, segment, page);
}

static void stage_values(const attention_segment *segment, const uint8_t *block) {
    tensor_type type = segment->value_type;
    size_t size = segment->value_size;
    vu shifts = (vu)lane_numbers() & ~3u;
    for (size_t column = 0; column < size; column += KV_BLOCK, block += nibble_block_bytes(type)) {
        float scales[PAGE_TOKENS], least[PAGE_TOKENS];
        for (size_t place = 0; place < PAGE_TOKENS; place += LANES) {
            vf some = load_f16(block + 2 * place);
            store_f(scales + place, some);
            store_f(least + place, load_minimums(type, block, place, some));
        }
        const uint8_t *from = block + nibbles_at(type);
        float *to = segment->staged + column;
        for (size_t place = 0; place < PAGE_TOKENS; place++, from += CODE_BYTES, to += size) {
            vu words = (vu)splat_four(from) >> shifts;
            UNROLL
            for (uint32_t at = 0; at < KV_BLOCK; at += LANES)
                store_f(to + at, fma_f(to_float((vi)(words >> at & 15)), splat_f(scales[place]),
                                       splat_f(least[place])));
        }
    }
}
