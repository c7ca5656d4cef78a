/* Any processor. This file is also the definition of each primitive. */
#pragma once

#define TIER_KERNELS portable_kernels
#define TIER_PRODUCTS portable_products
#define LANES 4
#define PARTIALS_16 1
#define BF16_DOT 0
#define WORD_ATTENTION 0
#include "backend/cpu/kernels/vector_types.h"

/* The tiles are in tokens. tier.h, int_matmul.h and float_matmul.h explain the other settings. */
enum { INT_TILE = 2, FLOAT_TILE = 6, STREAMS = 1, UNSIGNED_WEIGHTS = false };
enum { REGISTERS = 16, FLOAT_SCALES = false };

/* Makes the compiler have the value in a register here, and so not regroup the work around it. */
#define IN_REGISTER(value) (void)0

/* With one rounding or two. */
ALWAYS_INLINE vf fma_f(vf a, vf b, vf addend) {
    return a * b + addend;
}

/* min_f gives `b` if that is a NaN. */
ALWAYS_INLINE vf min_f(vf a, vf b) {
    return select_f(a < b, a, b);
}

ALWAYS_INLINE vf max_f(vf a, vf b) {
    return select_f(a > b, a, b);
}

ALWAYS_INLINE vi max_i(vi a, vi b) {
    return select_i(a > b, a, b);
}

/* Lane i gets lane i ^ distance. */
ALWAYS_INLINE vi swap_lanes(vi x, int distance) {
    return (vi){x[distance], x[1 ^ distance], x[2 ^ distance], x[3 ^ distance]};
}

/* Four words, over and over. */
ALWAYS_INLINE vi splat_four(const void *from) {
    return load_i(from);
}

ALWAYS_INLINE vf load_f16(const void *from) {
    lanes_u16 narrow;
    memcpy(&narrow, from, sizeof narrow);
    vu halves = __builtin_convertvector(narrow, vu);
    vi rest = (vi)(halves & 0x7fff);
    vi normal = (rest << 13) + 0x38000000 + ((rest >= 0x7c00) & 0x38000000);
    vi magnitude = select_i(rest < 0x400, (vi)(to_float(rest) * 0x1p-24f), normal);
    return (vf)((vu)magnitude | (halves & 0x8000) << 16);
}

ALWAYS_INLINE void store_f16(uint16_t *to, vf x) {
    for (int i = 0; i < LANES; i++) to[i] = f32_to_f16(x[i]);
}

/* Widens signed bytes to 16 bits: two for each lane. */
ALWAYS_INLINE vi load_byte_pairs(const void *from) {
    int8_t narrow __attribute__((vector_size(2 * LANES)));
    memcpy(&narrow, from, sizeof narrow);
    return (vi) __builtin_convertvector(narrow, vi16);
}

/* What a lane outside -128..127 gives is up to the tier. */
ALWAYS_INLINE void store_32_bytes(int8_t *to, const vi *values) {
    for (int v = 0; v < 32 / LANES; v++) {
        lanes_i8 narrow = __builtin_convertvector(values[v], lanes_i8);
        memcpy(to + v * LANES, &narrow, sizeof narrow);
    }
}

/* Lane i gets the two words at table + step * bytes[4 * i]. */
ALWAYS_INLINE vi gather_pairs(const uint16_t *table, int step, const uint8_t *bytes) {
    vi found = {0};
    UNROLL
    for (int i = 0; i < LANES; i++) found[i] = splat_at(table + step * bytes[4 * i])[0];
    return found;
}

/* Each byte, 0 to 15, picks from the 16 bytes of the table that lie beside it. */
ALWAYS_INLINE vi look_up_bytes(vi table, vi indices) {
    vu8 found = {0};
    for (int i = 0; i < 16; i++) found[i] = ((vu8)table)[((vu8)indices)[i]];
    return (vi)found;
}

ALWAYS_INLINE vi byte_in_both_halves(vi quad, int index) {
    vu byte = (vu)quad >> 8 * index & 0xff;
    return (vi)(byte | byte << 16);
}

/* Adds the two products of each lane's signed 16-bit halves. */
ALWAYS_INLINE vi dot_halves(vi sum, vi a, vi b) {
    return sum + (a >> 16) * (b >> 16) + ((vi)((vu)a << 16) >> 16) * ((vi)((vu)b << 16) >> 16);
}

ALWAYS_INLINE vi dot_bytes(vi partial, vi weights, vi x) {
    vi16 even = ((vi16)((vu16)weights << 8) >> 8) * ((vi16)((vu16)x << 8) >> 8);
    vi16 odd = ((vi16)weights >> 8) * ((vi16)x >> 8);
    return (vi)((vu16)partial + (vu16)even + (vu16)odd);
}

/* Adds the four products of each lane's signed bytes, to 32 bits. No byte of `x` is -128. */
ALWAYS_INLINE vi dot_signed_bytes(vi sum, vi weights, vi x) {
    return dot_halves(sum, dot_bytes((vi){0}, weights, x), splat_i(0x10001));
}
