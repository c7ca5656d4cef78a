/* The vector types of a tier, which defines LANES first. They are the compiler's own vectors, so
 * arithmetic, shifts and comparisons need no intrinsics. */
#pragma once

#include <math.h>
#include <string.h>

#include "backend/cpu/products.h"
#include "quant/half.h"

#define VECTOR __attribute__((vector_size(LANES * 4)))
typedef float vf VECTOR;
typedef int32_t vi VECTOR;
typedef uint32_t vu VECTOR;
typedef int16_t vi16 VECTOR;
typedef uint16_t vu16 VECTOR;
typedef uint8_t vu8 VECTOR;

/* As many lanes as vf, but narrower. */
typedef uint16_t lanes_u16 __attribute__((vector_size(LANES * 2)));
typedef int8_t lanes_i8 __attribute__((vector_size(LANES)));

/* Four bytes from each row of a panel. */
typedef vi line[2];

enum { PANEL_ROWS = 2 * LANES, LINE_BYTES = 4 * PANEL_ROWS };
_Static_assert(2 * LANES <= MAX_PANEL_ROWS, "the packer has room for a panel");

/* Hides where an address came from. Otherwise the compiler shares addresses and loads between
 * unrolled streams, or keeps copies of sums across a loop, and spills more than it saves. */
ALWAYS_INLINE void *fresh(const void *address) {
    __asm__ volatile("" : "+r"(address));
    return (void *)address;
}

ALWAYS_INLINE vf load_f(const void *from) {
    vf value;
    memcpy(&value, from, sizeof value);
    return value;
}

ALWAYS_INLINE vi load_i(const void *from) {
    vi value;
    memcpy(&value, from, sizeof value);
    return value;
}

ALWAYS_INLINE void store_f(void *to, vf value) {
    memcpy(to, &value, sizeof value);
}

ALWAYS_INLINE vf splat_f(float value) {
    return value - (vf){0};
}

ALWAYS_INLINE vi splat_i(int32_t value) {
    return value + (vi){0};
}

ALWAYS_INLINE vi splat_at(const void *from) {
    int32_t value;
    memcpy(&value, from, sizeof value);
    return splat_i(value);
}

ALWAYS_INLINE vf to_float(vi value) {
    return __builtin_convertvector(value, vf);
}

ALWAYS_INLINE vi select_i(vi mask, vi if_set, vi if_clear) {
    return (mask & if_set) | (~mask & if_clear);
}

ALWAYS_INLINE vf select_f(vi mask, vf if_set, vf if_clear) {
    return (vf)select_i(mask, (vi)if_set, (vi)if_clear);
}
