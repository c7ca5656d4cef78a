/* kernels/platform.h on the fiber machine. MACHINE_TIERS has a bit for each machine_tier that the
 * kernel being compiled will serve. What can fail is a macro, so that a fault names its line. */
#pragma once

#include "backend/gpu/kernels/tiers.h"
#include "drivers/machine/machine.h"

typedef uint32_t piece __attribute__((vector_size(16)));

#define DEVICE static inline
#define UNROLL
#define UNROLL_BY(count)
#define CONSTANT(index) (machine_now.launch.constants[index] + 0)

#define KERNEL(name, type, threads, blocks) \
    MACHINE_KERNEL(name, type, threads, machine_now.launch.arguments)

#define MACHINE_KERNEL(name, type, threads, arguments)                                   \
    static inline void keel_##name(const type a);                                        \
    static void machine_run_##name(void) {                                               \
        keel_##name(*(const type *)(arguments));                                         \
    }                                                                                    \
    __attribute__((constructor)) static void machine_add_##name(void) {                  \
        static machine_kernel entry = {"keel_" #name, MACHINE_TIERS, machine_run_##name, \
                                       sizeof(type),  (threads),     NULL};              \
        machine_add_kernel(&entry);                                                      \
    }                                                                                    \
    static inline void keel_##name(const type a)

#define MACHINE_QUOTE(text) #text
#define MACHINE_LINE(line) MACHINE_QUOTE(line)
#define MACHINE_SITE __FILE_NAME__ ":" MACHINE_LINE(__LINE__)
#ifndef __FILE_NAME__
#define __FILE_NAME__ __FILE__
#endif

#define MACHINE_INLINE static inline __attribute__((always_inline))

/* Threads */

#define thread_index() (machine_now.thread->index + 0)
#define thread_count() (machine_now.launch.threads + 0)
#define block_x() (machine_now.block[0] + 0)
#define block_y() (machine_now.block[1] + 0)
#define block_z() (machine_now.block[2] + 0)
#define blocks_x() (machine_now.launch.blocks[0] + 0)

MACHINE_INLINE uint32_t machine_lane(void) {
    return machine_now.thread->index % MACHINE_LANES;
}

MACHINE_INLINE void machine_block_barrier(const char *site) {
    machine_fiber *own = &machine_now.thread->fiber;
    machine_fiber_switch(own, machine_meet_block(site));
}

MACHINE_INLINE void machine_with_warp(const char *site, void (*instruction)(const char *site)) {
    machine_fiber *own = &machine_now.thread->fiber;
    machine_fiber_switch(own, machine_meet_warp(site, instruction));
}

MACHINE_INLINE uint32_t machine_shuffle_xor(const char *site, uint32_t value, uint32_t mask) {
    if (mask >= MACHINE_LANES) machine_fault(MACHINE_BROKEN_RULE, site, "the mask is %u", mask);
    machine_now.offered[machine_lane()] = value;
    machine_with_warp(site, machine_shuffle);
    return machine_now.shuffled[machine_lane() ^ mask];
}

#define block_barrier() machine_block_barrier(MACHINE_SITE)
#define warp_barrier() machine_with_warp(MACHINE_SITE, NULL)
#define shuffle_xor(value, mask) machine_shuffle_xor(MACHINE_SITE, value, mask)
#define wait_for_earlier_kernels() ((void)(machine_now.thread->has_waited = true))

/* Memory */

#define MACHINE_ACCESS(size, type, stored)                                                   \
    static inline type machine_load_##size(const char *site, uint64_t at) {                  \
        return *(const stored *)machine_load(site, at, sizeof(stored));                      \
    }                                                                                        \
    static inline void machine_store_##size(const char *site, uint64_t at, type value) {     \
        stored narrowed = (stored)value;                                                     \
        machine_store(site, at, &narrowed, sizeof narrowed);                                 \
    }                                                                                        \
    static inline type machine_shared_##size(const char *site, uint32_t offset) {            \
        return *(const stored *)machine_shared(site, offset, sizeof(stored));                \
    }                                                                                        \
    static inline void machine_share_##size(const char *site, uint32_t offset, type value) { \
        machine_now.thread->has_shared = true;                                               \
        *(stored *)machine_shared(site, offset, sizeof(stored)) = (stored)value;             \
    }
MACHINE_ACCESS(u8, uint32_t, uint8_t)
MACHINE_ACCESS(u16, uint32_t, uint16_t)
MACHINE_ACCESS(u32, uint32_t, uint32_t)
MACHINE_ACCESS(u64, uint64_t, uint64_t)
MACHINE_ACCESS(piece, piece, piece)

static inline uint32_t machine_shared_increment(const char *site, uint32_t offset) {
    return (*(uint32_t *)machine_shared(site, offset, sizeof(uint32_t)))++;
}

#define load_u8(at) machine_load_u8(MACHINE_SITE, at)
#define load_u16(at) machine_load_u16(MACHINE_SITE, at)
#define load_u32(at) machine_load_u32(MACHINE_SITE, at)
#define load_u64(at) machine_load_u64(MACHINE_SITE, at)
#define load_piece(at) machine_load_piece(MACHINE_SITE, at)
#define stream_piece(at) machine_load_piece(MACHINE_SITE, at)
#define store_u8(at, value) machine_store_u8(MACHINE_SITE, at, value)
#define store_u16(at, value) machine_store_u16(MACHINE_SITE, at, value)
#define store_u32(at, value) machine_store_u32(MACHINE_SITE, at, value)
#define store_u64(at, value) machine_store_u64(MACHINE_SITE, at, value)
#define store_piece(at, value) machine_store_piece(MACHINE_SITE, at, value)

#define shared_u32(offset) machine_shared_u32(MACHINE_SITE, offset)
#define shared_u64(offset) machine_shared_u64(MACHINE_SITE, offset)
#define shared_piece(offset) machine_shared_piece(MACHINE_SITE, offset)
#define share_u32(offset, value) machine_share_u32(MACHINE_SITE, offset, value)
#define share_u64(offset, value) machine_share_u64(MACHINE_SITE, offset, value)
#define share_piece(offset, value) machine_share_piece(MACHINE_SITE, offset, value)
#define shared_increment(offset) machine_shared_increment(MACHINE_SITE, offset)
#define copy_piece(offset, at) machine_start_copy(MACHINE_SITE, offset, at)
#define wait_for_copies() machine_end_copies()

/* Arithmetic */

#define fused(a, b, c) __builtin_fmaf(a, b, c)
#define power_of_two(x) machine_power_of_two(x)
#define reciprocal(x) (1 / (float)(x))
#define square_root(x) __builtin_sqrtf(x)
#define from_half(bits) (machine_now.halves[(uint16_t)(bits)] * 1)
#define to_half(x) machine_to_half(x)

DEVICE float larger(float a, float b) {
    return a > b || __builtin_isnan(b) ? a : b;
}

DEVICE int32_t nearest_integer(float x) {
    return (int32_t)__builtin_lrintf(x);
}

static inline uint32_t machine_look_up_bytes(const char *site, uint32_t low, uint32_t high,
                                             uint32_t indices) {
    if (indices & 0xf8f8f8f8)
        machine_fault(MACHINE_BROKEN_RULE, site, "the indices are %#x", indices);
    uint64_t table = (uint64_t)high << 32 | low;
    uint32_t found = 0;
    for (int bit = 0; bit < 32; bit += 8)
        found |= (uint32_t)(table >> (indices >> bit & 7) * 8 & 0xff) << bit;
    return found;
}
#define look_up_bytes(low, high, indices) machine_look_up_bytes(MACHINE_SITE, low, high, indices)

#if GPU_TIER >= TIER_DOT
static inline int32_t machine_dot(const char *site, uint32_t a, uint32_t b, int32_t sum) {
    if (machine_now.launch.lacks_dot)
        machine_fault(MACHINE_BAD_INSTRUCTION, site, "the chip lacks this dot product");
    int32_t product = (int8_t)a * (int8_t)b + (int8_t)(a >> 8) * (int8_t)(b >> 8) +
                      (int8_t)(a >> 16) * (int8_t)(b >> 16) + (int8_t)(a >> 24) * (int8_t)(b >> 24);
    return (int32_t)((uint32_t)sum + (uint32_t)product);
}
#define dot_instruction(a, b, sum) machine_dot(MACHINE_SITE, a, b, sum)
#endif

/* Matrix instructions, as platform_ptx.h and platform_amdgcn.h declare them */

/* The sizes are in registers. */
MACHINE_INLINE void machine_multiply(const char *site, void (*instruction)(const char *site),
                                     void *d, const uint32_t *a, size_t a_size, const uint32_t *b,
                                     size_t b_size, const void *c, size_t c_size) {
    uint32_t *operands = machine_now.operands[machine_lane()];
    __builtin_memcpy(operands, a, 4 * a_size);
    __builtin_memcpy(operands + a_size, b, 4 * b_size);
    __builtin_memcpy(operands + a_size + b_size, c, 4 * c_size);
    machine_with_warp(site, instruction);
    __builtin_memcpy(d, machine_now.results[machine_lane()], 4 * c_size);
}

#if defined(WMMA_GENERATION)
#define FRAGMENTS_HEADER "fragments_wmma.h"

#if WMMA_GENERATION == 11
#define MACHINE_WMMA(type, size, d, a, b, c) \
    machine_multiply(MACHINE_SITE, machine_wmma11_##type, d, a, size, b, size, c, 8)
#else
#define MACHINE_WMMA(type, size, d, a, b, c) \
    machine_multiply(MACHINE_SITE, machine_wmma12_##type, d, a, (size) / 2, b, (size) / 2, c, 8)
#endif
#define wmma_s8(d, a, b, c) MACHINE_WMMA(s8, 4, d, a, b, c)
#define wmma_f16(d, a, b, c) MACHINE_WMMA(f16, 8, d, a, b, c)
#define wmma_bf16(d, a, b, c) MACHINE_WMMA(bf16, 8, d, a, b, c)

#elif GPU_TIER == TIER_MATRIX
#define FRAGMENTS_HEADER "fragments_mma.h"
#define WARPGROUP_HEADER "drivers/machine/warpgroup.h"
#define COPIES_IN_BACKGROUND
#define HAS_MMA

static inline uint32_t machine_take_ticket(const char *site, uint64_t at, uint32_t count) {
    uint32_t before = machine_load_u32(site, at);
    machine_store_u32(site, at, before >= count - 1 ? 0 : before + 1);
    return before;
}
#define take_ticket(at, count) machine_take_ticket(MACHINE_SITE, at, count)

#define arrive_at(at, count) ((void)take_ticket(at, count))
#define await_count(at, count) machine_await_count(MACHINE_SITE, at, count)
#define steady_u32(offset) shared_u32(offset)
#define run_phase(kind) machine_run_phase(MACHINE_SITE, kind)
#define note_earlier_phases_ended() ((void)(machine_now.thread->has_waited = true))
#define PHASE(name, type, offset) \
    MACHINE_KERNEL(name, type, MACHINE_MAX_THREADS, machine_now.shared + (offset))

MACHINE_INLINE void machine_barrier_of_first(const char *site, uint32_t threads) {
    machine_fiber *own = &machine_now.thread->fiber;
    machine_fiber_switch(own, machine_meet_first(site, threads));
}
#define barrier_of_first(threads) machine_barrier_of_first(MACHINE_SITE, threads)

/* A prefetch does nothing here, but it must stay within an allocation. */
#define prefetch(at) machine_check_prefetch(MACHINE_SITE, at, 1)
#define prefetch_run(at, bytes) machine_check_prefetch(MACHINE_SITE, at, bytes)

MACHINE_INLINE void machine_load_matrices(const char *site, uint32_t offset, uint32_t *to) {
    machine_now.offered[machine_lane()] = offset;
    machine_with_warp(site, machine_ldmatrix);
    __builtin_memcpy(to, machine_now.results[machine_lane()], 4 * sizeof *to);
}

#define load_matrices(offset, to) machine_load_matrices(MACHINE_SITE, offset, to)
#define mma_s8(d, a, b, c) machine_multiply(MACHINE_SITE, machine_mma_s8, d, a, 4, b, 2, c, 4)
#define mma_f16(d, a, b, c) machine_multiply(MACHINE_SITE, machine_mma_f16, d, a, 4, b, 2, c, 4)
#define mma_bf16(d, a, b, c) machine_multiply(MACHINE_SITE, machine_mma_bf16, d, a, 4, b, 2, c, 4)
#endif
