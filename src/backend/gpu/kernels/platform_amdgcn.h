/* platform.h for AMD's GPUs, with waves of 32 or 64, through hiprtc with none of HIP's headers.
 * GPU_CONSTANT_VALUES lists the key's constants. */
#pragma once

#include "tiers.h"

/* These are macros because some versions of hiprtc declare the same names as other types. */
#define uint8_t keel_uint8
#define uint16_t keel_uint16
#define uint32_t keel_uint32
#define uint64_t keel_uint64
#define int8_t keel_int8
#define int16_t keel_int16
#define int32_t keel_int32
#define int64_t keel_int64
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
typedef __INT8_TYPE__ int8_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef uint32_t piece __attribute__((vector_size(16)));

#define DEVICE static inline __attribute__((device, always_inline))

#if defined(__GFX8__) || defined(__GFX9__)
#define MOST_THREADS(threads) ((threads) < WAVE64_THREADS ? (threads) : WAVE64_THREADS)
#else
#define HAS_WAVES_OF_32
#define MOST_THREADS(threads) (threads)
#endif

/* `blocks` is left out: to fit them, the compiler would spill registers. */
#define KERNEL(name, type, threads, blocks)                 \
    extern "C"                                              \
        __attribute__((global, amdgpu_flat_work_group_size( \
                                   1, MOST_THREADS(threads)))) void keel_##name(const type a)
#define UNROLL _Pragma("unroll")
#define PRAGMA_OF(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA_OF(unroll count)

template <int index> DEVICE uint32_t constant_number() {
    constexpr uint32_t values[] = {GPU_CONSTANT_VALUES};
    constexpr uint32_t value = values[index];
    return value;
}
#define CONSTANT(index) constant_number<(index)>()

/* Threads */

DEVICE uint32_t thread_index() {
    return __builtin_amdgcn_workitem_id_x();
}

DEVICE uint32_t thread_count() {
    return __builtin_amdgcn_workgroup_size_x();
}

DEVICE uint32_t block_x() {
    return __builtin_amdgcn_workgroup_id_x();
}

DEVICE uint32_t block_y() {
    return __builtin_amdgcn_workgroup_id_y();
}

DEVICE uint32_t block_z() {
    return __builtin_amdgcn_workgroup_id_z();
}

DEVICE uint32_t blocks_x() {
    return __builtin_amdgcn_grid_size_x() / thread_count();
}

DEVICE void block_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE void warp_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <int control> DEVICE uint32_t from_neighbour(uint32_t value) {
    return (uint32_t)__builtin_amdgcn_update_dpp(0, (int)value, control, 0xf, 0xf, true);
}

/* Where the mask is known, lanes trade registers directly and not through the shared memory's
 * crossbar. */
DEVICE uint32_t shuffle_xor(uint32_t value, uint32_t mask) {
    enum { QUAD_1032 = 0xb1, QUAD_2301 = 0x4e, ROW_XOR = 0x160 };
    if (__builtin_constant_p(mask)) {
        if (mask == 1) return from_neighbour<QUAD_1032>(value);
        if (mask == 2) return from_neighbour<QUAD_2301>(value);
#ifdef HAS_WAVES_OF_32
        if (mask == 4) return from_neighbour<ROW_XOR + 4>(value);
        if (mask == 8) return from_neighbour<ROW_XOR + 8>(value);
        if (mask == 16)
            return __builtin_amdgcn_permlanex16(value, value, 0x76543210, 0xfedcba98, false, false);
#endif
    }
    uint32_t lane = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
    return (uint32_t)__builtin_amdgcn_ds_bpermute((int)((lane ^ mask) * 4), (int)value);
}

/* A wave of 64 holds two warps. */
#ifdef HAS_WAVES_OF_32
#define same_in_warp(value) ((uint32_t)__builtin_amdgcn_readfirstlane((int)(value)))
#endif

DEVICE uint32_t out_of_sight(uint32_t value) {
    asm volatile("" : "+v"(value));
    return value;
}
#define afresh(value) out_of_sight(value)
#define UNPACKS_BYTES 0
#define keep_order() __builtin_amdgcn_sched_barrier(0)

/* Kernels of one stream never overlap here. */
DEVICE void wait_for_earlier_kernels() {}

/* Device memory */

#define IN_DEVICE_MEMORY __attribute__((address_space(1)))
#define DEVICE_ACCESS(size, type, stored)               \
    DEVICE type load_##size(uint64_t at) {              \
        return *(const IN_DEVICE_MEMORY stored *)at;    \
    }                                                   \
    DEVICE void store_##size(uint64_t at, type value) { \
        *(IN_DEVICE_MEMORY stored *)at = (stored)value; \
    }
DEVICE_ACCESS(u8, uint32_t, uint8_t)
DEVICE_ACCESS(u16, uint32_t, uint16_t)
DEVICE_ACCESS(u32, uint32_t, uint32_t)
DEVICE_ACCESS(u64, uint64_t, uint64_t)
DEVICE_ACCESS(piece, piece, piece)

DEVICE piece stream_piece(uint64_t at) {
    return __builtin_nontemporal_load((const IN_DEVICE_MEMORY piece *)at);
}

/* Shared memory */

extern __attribute__((shared, aligned(16))) uint8_t keel_shared[];

#define SHARED_ACCESS(size, type)                           \
    DEVICE type shared_##size(uint32_t offset) {            \
        return *(const type *)(keel_shared + offset);       \
    }                                                       \
    DEVICE void share_##size(uint32_t offset, type value) { \
        *(type *)(keel_shared + offset) = value;            \
    }
SHARED_ACCESS(u32, uint32_t)
SHARED_ACCESS(u64, uint64_t)
SHARED_ACCESS(piece, piece)

DEVICE uint32_t shared_increment(uint32_t offset) {
    return __atomic_fetch_add((uint32_t *)(keel_shared + offset), 1, __ATOMIC_RELAXED);
}

DEVICE void copy_piece(uint32_t offset, uint64_t at) {
    share_piece(offset, load_piece(at));
}

DEVICE void wait_for_copies() {}

/* Arithmetic */

DEVICE float fused(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}

DEVICE float larger(float a, float b) {
    return __builtin_fmaxf(a, b);
}

DEVICE float power_of_two(float x) {
#if __has_builtin(__builtin_amdgcn_exp2f)
    return __builtin_amdgcn_exp2f(x);
#else
    return __builtin_exp2f(x);
#endif
}

DEVICE float reciprocal(float x) {
    return __builtin_amdgcn_rcpf(x);
}

DEVICE float square_root(float x) {
    return __builtin_sqrtf(x);
}

DEVICE int32_t nearest_integer(float x) {
    return (int32_t)__builtin_rintf(x);
}

DEVICE float from_half(uint32_t bits) {
    return (float)__builtin_bit_cast(_Float16, (uint16_t)bits);
}

DEVICE uint32_t to_half(float x) {
    return __builtin_bit_cast(uint16_t, (_Float16)x);
}

DEVICE uint32_t look_up_bytes(uint32_t low, uint32_t high, uint32_t indices) {
    return __builtin_amdgcn_perm(high, low, indices);
}

#if GPU_TIER >= TIER_DOT
DEVICE int32_t dot_instruction(uint32_t a, uint32_t b, int32_t sum) {
#if defined(__GFX9__) || defined(__GFX10__)
    return __builtin_amdgcn_sdot4((int)a, (int)b, sum, false);
#else
    return __builtin_amdgcn_sudot4(true, (int)a, true, (int)b, sum, false);
#endif
}

#define DOTS_HALVES
DEVICE float dot_halves(uint32_t a, uint32_t b, float sum) {
    typedef _Float16 pair __attribute__((ext_vector_type(2)));
    return __builtin_amdgcn_fdot2(__builtin_bit_cast(pair, a), __builtin_bit_cast(pair, b), sum,
                                  false);
}
#endif

#if GPU_TIER == TIER_MATRIX
#define FRAGMENTS_HEADER "fragments_wmma.h"

/* The instructions that fragments_wmma.h builds on, for waves of 32: d = a * b + c, all 16 by 16.
 * Each array is a lane's registers in the manual's order: 8 of d and c, and of a and b
 *
 *                         gfx11   gfx12
 *     wmma_s8               4       2      v_wmma_i32_16x16x16_iu8, signed, not clamped
 *     wmma_f16, wmma_bf16   8       4      v_wmma_f32_16x16x16_f16 and _bf16 */

#if defined(__GFX11__)
#define WMMA_GENERATION 11
#define WMMA_DEPTH_IN_LANE 16
#define WMMA_BUILTIN(types) __builtin_amdgcn_wmma_##types##_w32
#else
#define WMMA_GENERATION 12
#define WMMA_DEPTH_IN_LANE 8
#define WMMA_BUILTIN(types) __builtin_amdgcn_wmma_##types##_w32_gfx12
#endif

template <typename number, int count> struct registers_of {
    typedef number type __attribute__((ext_vector_type(count)));
};

template <typename number, int count, typename word>
DEVICE typename registers_of<number, count>::type in_registers(const word *words) {
    typename registers_of<number, count>::type made;
    __builtin_memcpy(&made, words, sizeof made);
    return made;
}

DEVICE void wmma_s8(int32_t *d, const uint32_t *a, const uint32_t *b, const int32_t *c) {
    auto sums = WMMA_BUILTIN(i32_16x16x16_iu8)(true, in_registers<int, WMMA_DEPTH_IN_LANE / 4>(a),
                                               true, in_registers<int, WMMA_DEPTH_IN_LANE / 4>(b),
                                               in_registers<int, 8>(c), false);
    __builtin_memcpy(d, &sums, sizeof sums);
}

#define WMMA_OF_HALVES(name, number, types)                                            \
    DEVICE void name(float *d, const uint32_t *a, const uint32_t *b, const float *c) { \
        auto sums = WMMA_BUILTIN(types)(in_registers<number, WMMA_DEPTH_IN_LANE>(a),   \
                                        in_registers<number, WMMA_DEPTH_IN_LANE>(b),   \
                                        in_registers<float, 8>(c));                    \
        __builtin_memcpy(d, &sums, sizeof sums);                                       \
    }
WMMA_OF_HALVES(wmma_f16, _Float16, f32_16x16x16_f16)
WMMA_OF_HALVES(wmma_bf16, short, f32_16x16x16_bf16)
#endif
