/* AArch64 with the dot product extension. portable.h defines each primitive. */
#pragma once

#include <arm_neon.h>

#define TIER_KERNELS neon_kernels
#define TIER_PRODUCTS neon_products
#define LANES 4
#define PARTIALS_16 0
#define BF16_DOT 0
#define WORD_ATTENTION 0
#define DOT_BY_LANE
#include "backend/cpu/kernels/vector_types.h"

enum { INT_TILE = 4, FLOAT_TILE = 8, STREAMS = 1, UNSIGNED_WEIGHTS = false };
enum { REGISTERS = 32, FLOAT_SCALES = false };

#define IN_REGISTER(value) (void)0

ALWAYS_INLINE vf fma_f(vf a, vf b, vf addend) {
    return vfmaq_f32(addend, a, b);
}

ALWAYS_INLINE vf min_f(vf a, vf b) {
    return vminq_f32(a, b);
}

ALWAYS_INLINE vf max_f(vf a, vf b) {
    return vmaxq_f32(a, b);
}

ALWAYS_INLINE vi max_i(vi a, vi b) {
    return vmaxq_s32(a, b);
}

ALWAYS_INLINE vi swap_lanes(vi x, int distance) {
    return distance == 2 ? vextq_s32(x, x, 2) : vrev64q_s32(x);
}

ALWAYS_INLINE vi splat_four(const void *from) {
    return load_i(from);
}

ALWAYS_INLINE vf load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

ALWAYS_INLINE void store_f16(uint16_t *to, vf x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

ALWAYS_INLINE vi load_byte_pairs(const void *from) {
    return (vi)vmovl_s8(vld1_s8(from));
}

ALWAYS_INLINE void store_32_bytes(int8_t *to, const vi *values) {
    UNROLL
    for (int v = 0; v < 32 / LANES; v += 2)
        vst1_s8(to + v * LANES, vmovn_s16(vmovn_high_s32(vmovn_s32(values[v]), values[v + 1])));
}

ALWAYS_INLINE vi gather_pairs(const uint16_t *table, int step, const uint8_t *bytes) {
    vi found = {0};
    UNROLL
    for (int i = 0; i < LANES; i++) found[i] = splat_at(table + step * bytes[4 * i])[0];
    return found;
}

ALWAYS_INLINE vi look_up_bytes(vi table, vi indices) {
    return (vi)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

ALWAYS_INLINE vi dot_halves(vi sum, vi a, vi b) {
    int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return sum + vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                            vmull_high_s16(left, right));
}

/* The intrinsic takes only a literal lane. */
ALWAYS_INLINE vi dot_bytes_by_lane(vi partial, vi weights, vi x, int lane) {
    int8x16_t left = (int8x16_t)weights, right = (int8x16_t)x;
    return lane == 0   ? vdotq_laneq_s32(partial, left, right, 0)
           : lane == 1 ? vdotq_laneq_s32(partial, left, right, 1)
           : lane == 2 ? vdotq_laneq_s32(partial, left, right, 2)
                       : vdotq_laneq_s32(partial, left, right, 3);
}
