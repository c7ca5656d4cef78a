/* platform.h for NVIDIA's PTX, through clang with no CUDA headers. */
#pragma once

#include "tiers.h"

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
#define KERNEL(name, type, threads, blocks) \
    extern "C"                              \
        __attribute__((global, launch_bounds(threads, blocks))) void keel_##name(const type a)
#define UNROLL _Pragma("unroll")
#define PRAGMA_OF(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA_OF(unroll count)

/* cuda/ptx.c writes the number in, and the driver's compiler folds it. */
template <int index> DEVICE uint32_t constant_number() {
    uint32_t value;
    asm("mov.u32 %0, KEEL_CONSTANT_%1;" : "=r"(value) : "n"(index));
    return value;
}
#define CONSTANT(index) constant_number<(index)>()

/* Threads */

DEVICE uint32_t thread_index() {
    return __nvvm_read_ptx_sreg_tid_x();
}

DEVICE uint32_t thread_count() {
    return __nvvm_read_ptx_sreg_ntid_x();
}

DEVICE uint32_t block_x() {
    return __nvvm_read_ptx_sreg_ctaid_x();
}

DEVICE uint32_t block_y() {
    return __nvvm_read_ptx_sreg_ctaid_y();
}

DEVICE uint32_t block_z() {
    return __nvvm_read_ptx_sreg_ctaid_z();
}

DEVICE uint32_t blocks_x() {
    return __nvvm_read_ptx_sreg_nctaid_x();
}

DEVICE void block_barrier() {
    __syncthreads();
}

DEVICE void warp_barrier() {
    asm volatile("bar.warp.sync -1;" ::: "memory");
}

DEVICE uint32_t shuffle_xor(uint32_t value, uint32_t mask) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
    return value;
}

/* ptxas keeps what follows from this in the warp's common registers. */
DEVICE uint32_t from_first_lane(uint32_t value) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
    return value;
}

#define uniform(value) from_first_lane(value)

/* A comment, unless cuda/ptx.c makes it live for a chip that can overlap kernels. */
DEVICE void wait_for_earlier_kernels() {
    asm volatile("// KEEL_OVERLAP griddepcontrol.launch_dependents; griddepcontrol.wait;" ::
                     : "memory");
}

/* Memory. Accesses are written out, or clang would split wide ones, and widen shared addresses. */

#define ACCESS(load, store, where_type, address, type, instruction_suffix, letter)              \
    DEVICE type load(where_type where) {                                                        \
        type value;                                                                             \
        asm volatile("ld" instruction_suffix " %0, [%1];"                                       \
                     : "=" letter(value)                                                        \
                     : address                                                                  \
                     : "memory");                                                               \
        return value;                                                                           \
    }                                                                                           \
    DEVICE void store(where_type where, type value) {                                           \
        asm volatile("st" instruction_suffix " [%0], %1;" ::address, letter(value) : "memory"); \
    }

#define PIECE_LOAD(load, where_type, address, space)              \
    DEVICE piece load(where_type where) {                         \
        uint32_t x, y, z, w;                                      \
        asm volatile("ld" space ".v4.u32 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)         \
                     : address                                    \
                     : "memory");                                 \
        return piece{x, y, z, w};                                 \
    }

#define PIECE_STORE(store, where_type, address, space)                                      \
    DEVICE void store(where_type where, piece value) {                                      \
        asm volatile("st" space ".v4.u32 [%0], {%1, %2, %3, %4};" ::address, "r"(value[0]), \
                     "r"(value[1]), "r"(value[2]), "r"(value[3])                            \
                     : "memory");                                                           \
    }

ACCESS(load_u8, store_u8, uint64_t, "l"(where), uint32_t, ".global.u8", "r")
ACCESS(load_u16, store_u16, uint64_t, "l"(where), uint32_t, ".global.u16", "r")
ACCESS(load_u32, store_u32, uint64_t, "l"(where), uint32_t, ".global.u32", "r")
ACCESS(load_u64, store_u64, uint64_t, "l"(where), uint64_t, ".global.u64", "l")
PIECE_LOAD(load_piece, uint64_t, "l"(where), ".global")
PIECE_LOAD(stream_piece, uint64_t, "l"(where), ".global.cs")
PIECE_STORE(store_piece, uint64_t, "l"(where), ".global")

/* cuda/ptx.c declares keel_shared. */
DEVICE uint32_t shared_address(uint32_t offset) {
    uint32_t start;
    asm("mov.u32 %0, keel_shared;" : "=r"(start));
    return start + offset;
}

ACCESS(shared_u32, share_u32, uint32_t, "r"(shared_address(where)), uint32_t, ".shared.u32", "r")
ACCESS(shared_u64, share_u64, uint32_t, "r"(shared_address(where)), uint64_t, ".shared.u64", "l")
PIECE_LOAD(shared_piece, uint32_t, "r"(shared_address(where)), ".shared")
PIECE_STORE(share_piece, uint32_t, "r"(shared_address(where)), ".shared")

DEVICE uint32_t shared_increment(uint32_t offset) {
    uint32_t before;
    asm volatile("atom.shared.add.u32 %0, [%1], 1;"
                 : "=r"(before)
                 : "r"(shared_address(offset))
                 : "memory");
    return before;
}

DEVICE void copy_piece(uint32_t offset, uint64_t at) {
#if GPU_TIER == TIER_MATRIX
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(offset)), "l"(at)
                 : "memory");
#else
    share_piece(offset, load_piece(at));
#endif
}

DEVICE void wait_for_copies() {
#if GPU_TIER == TIER_MATRIX
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* Arithmetic */

DEVICE float fused(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}

DEVICE float larger(float a, float b) {
    return __builtin_fmaxf(a, b);
}

DEVICE float power_of_two(float x) {
    return __nvvm_ex2_approx_ftz_f(x);
}

DEVICE float reciprocal(float x) {
    float value;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(x));
    return value;
}

DEVICE float square_root(float x) {
    return __nvvm_sqrt_rn_f(x);
}

DEVICE int32_t nearest_integer(float x) {
    return __nvvm_f2i_rn(x);
}

DEVICE float from_half(uint32_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)bits));
    return value;
}

DEVICE uint32_t to_half(float x) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

DEVICE uint32_t look_up_bytes(uint32_t low, uint32_t high, uint32_t indices) {
    return __nvvm_prmt(low, high, __nvvm_prmt(indices | indices >> 4, 0, 0x20));
}

#if GPU_TIER >= TIER_DOT
DEVICE int32_t dot_instruction(uint32_t a, uint32_t b, int32_t sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#endif

#if GPU_TIER != TIER_MATRIX
#define HAS_ONLY_TASKS /* so the binary need not hold the other matvecs */
#else
#define FRAGMENTS_HEADER "fragments_mma.h"
#define WARPGROUP_HEADER "warpgroup_ptx.h"

#define prefetch(at) asm volatile("prefetch.global.L2 [%0];" ::"l"(at))

/* The instruction takes whole pieces, so a few bytes at either end may be left out. */
DEVICE void prefetch_in_bulk(uint64_t at, uint32_t bytes) {
    if (thread_index() % 32 == 0 && bytes >= 16)
        asm volatile(
            "// KEEL_OVERLAP cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at & ~15ull),
            "r"(bytes & ~15u));
}
#define prefetch_run(at, bytes) prefetch_in_bulk(at, bytes)

#define COPIES_IN_BACKGROUND
#define HAS_MMA
DEVICE uint32_t take_ticket(uint64_t at, uint32_t count) {
    uint32_t before;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(at), "r"(count - 1)
                 : "memory");
    return before;
}

DEVICE void arrive_at(uint64_t at, uint32_t count) {
    asm volatile("red.release.gpu.global.inc.u32 [%0], %1;" ::"l"(at), "r"(count - 1) : "memory");
}

DEVICE void await_count(uint64_t at, uint32_t count) {
    uint32_t seen;
    do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(at) : "memory");
    while (seen < count);
}

DEVICE void barrier_of_first(uint32_t threads) {
    asm volatile("barrier.sync 1, %0;" ::"r"(threads) : "memory");
}

DEVICE uint32_t steady_u32(uint32_t offset) {
    uint32_t value;
    asm("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(shared_address(offset)));
    return value;
}

/* cuda/ptx.c numbers the function, and puts it before the persistent kernel. */
#define PHASE(name, type, offset)                                             \
    DEVICE void phase_of(const type &a);                                      \
    extern "C" __attribute__((device, noinline, used)) void KEEL_PHASE() {    \
        typedef const __attribute__((address_space(3))) type *in_shared;      \
        phase_of(*(const type *)(in_shared)(uint64_t)shared_address(offset)); \
    }                                                                         \
    DEVICE void phase_of(const type &a)

template <int kinds> DEVICE void run_phase_below(uint32_t kind) {
    if (kind == kinds - 1)
        asm volatile("call.uni keel_phase_%0;" ::"n"(kinds - 1) : "memory");
    else if (kinds > 1)
        run_phase_below<kinds - (kinds > 1)>(kind);
}
#define run_phase(kind) run_phase_below<MAX_PHASE_KINDS>(kind)
#define note_earlier_phases_ended() ((void)0)

#define CONVERTS_PAIRS
DEVICE uint32_t two_halves(float low, float high) {
    uint32_t word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

/* The instructions that fragments_mma.h builds on, with their registers in the manual's order. */

/* ldmatrix.x4, given this lane's row. */
DEVICE void load_matrices(uint32_t offset, uint32_t *to) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(offset))
                 : "memory");
}

#define MMA(name, type, letter, shape_and_types)                                              \
    DEVICE void name(type *d, const uint32_t *a, const uint32_t *b, const type *c) {          \
        asm volatile("mma.sync.aligned." shape_and_types                                      \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"   \
                     : "=" letter(d[0]), "=" letter(d[1]), "=" letter(d[2]), "=" letter(d[3]) \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),      \
                       letter(c[0]), letter(c[1]), letter(c[2]), letter(c[3]));               \
    }
MMA(mma_s8, int32_t, "r", "m16n8k32.row.col.s32.s8.s8.s32")
MMA(mma_f16, float, "f", "m16n8k16.row.col.f32.f16.f16.f32")
MMA(mma_bf16, float, "f", "m16n8k16.row.col.f32.bf16.bf16.f32")
#endif
