/* All that the kernels ask of a GPU. They are written in the part of C that is also C++, and
 * include only each other and the scalar functions, so that clang, hiprtc and a C compiler can all
 * take them.
 *
 * GPU_TIER is a TIER_ number. The platform's header then defines what follows.
 *
 * Declarations
 *   DEVICE                  before a function that is always inlined
 *   KERNEL(name, type, threads, blocks)
 *                           heads the function keel_NAME, whose one parameter is `const type a`. It
 *                           runs with at most `threads`, and `blocks` should fit on one processor.
 *   UNROLL, UNROLL_BY(n)    before a loop
 *   CONSTANT(i)             number i of the key's constants. It is known when machine code is made,
 *                           but maybe no sooner, so it may not size or index an array.
 *   uint8_t to uint64_t, int8_t to int64_t, and `piece`: a vector of four uint32_t
 *
 * Threads. A warp is 32 neighbouring threads, also on a chip that runs 64 together. Blocks are
 * whole warps along x. All threads that have not returned must reach a barrier, and all of a warp a
 * shuffle. uint32_t thread_index(), thread_count(), block_x(), block_y(), block_z(), blocks_x()
 *   void block_barrier(), warp_barrier()
 *   uint32_t shuffle_xor(uint32_t value, uint32_t mask)     mask is below 32
 *   void wait_for_earlier_kernels()
 *                           A kernel may start before the last one ends. Until this call it may
 *                           read only what no kernel writes. Every thread of the first block calls
 * it.
 *
 * Device memory, by a uint64_t address that the access's size divides. SIZE is u8, u16 or u32 (as
 * uint32_t), u64 or piece.
 *   load_SIZE(at), store_SIZE(at, value)
 *   piece stream_piece(at)  a load of weights that this kernel will not read again
 *
 * The block's shared memory, by a uint32_t offset aligned likewise. SIZE is u32, u64 or piece.
 *   shared_SIZE(offset), share_SIZE(offset, value)
 *   uint32_t shared_increment(offset)       atomic; returns the value before
 *   void copy_piece(offset, at)             from device memory; it may not arrive until the thread
 *   void wait_for_copies()                  calls this. Where COPIES_IN_BACKGROUND is not defined,
 *                                           the thread waits for each piece in turn.
 *
 * Arithmetic
 *   float fused(a, b, c)                    a * b + c, rounded once
 *   float larger(a, b)                      the one that is not NaN, if one is
 *   float power_of_two(x)                   within 2 units of the last place; may flush subnormals
 *   float reciprocal(x)                     likewise
 *   float square_root(x)
 *   int32_t nearest_integer(float x)        ties to even; anything for NaN or out of range
 *   float from_half(uint32_t bits)          of the low 16 bits
 *   uint32_t to_half(float x)               to nearest, ties to even
 *   uint32_t two_halves(float low, float high)
 *                                           only where CONVERTS_PAIRS is defined
 *   int32_t dot_instruction(uint32_t a, uint32_t b, int32_t sum)
 *                                           of signed bytes; from TIER_DOT up
 *   float dot_halves(uint32_t a, uint32_t b, float sum)
 *                                           of pairs of F16; only where DOTS_HALVES is defined
 *   uint32_t look_up_bytes(uint32_t low, uint32_t high, uint32_t indices)
 *                                           each byte of `indices`, 0 to 7, picks a byte of
 * high:low
 *
 * At TIER_MATRIX it also defines FRAGMENTS_HEADER, the name of a header like fragments_mma.h,
 * and may define WARPGROUP_HEADER, the name of one like warpgroup_ptx.h. If it has NVIDIA's own
 * matrix instructions, it defines HAS_MMA, mma_s8 and mma_f16, and
 *   uint32_t take_ticket(at, count)
 *                           Atomic: counts from 0 to count - 1, and round again; returns the value
 *                           before. Stores that came before it, in any block, are seen after it.
 * and for persistent.cu
 *   void arrive_at(at, count)               take_ticket, but it neither returns nor sees anything
 *   void await_count(at, count)             until the word is at least that; it then sees the
 * stores that came before the arrivals void barrier_of_first(threads)          of the block, in
 * whole warps; all of them must come uint32_t steady_u32(offset)             shared_u32, of a word
 * that stays during a phase PHASE(name, type, offset)               as KERNEL, with `a` at that
 * offset in shared memory void run_phase(kind)                    calls one of those void
 * note_earlier_phases_ended()        for a platform that checks the rules */
#pragma once

#if defined(GPU_PLATFORM_HEADER)
#include GPU_PLATFORM_HEADER
#elif defined(__NVPTX__)
#include "platform_ptx.h"
#else
#include "platform_amdgcn.h"
#endif

/* Hints for a compiler that would otherwise run out of registers. The first three give back their
 * uint32_t. A platform may define any of them. */

/* All lanes of the warp have this value. */
#ifndef same_in_warp
#define same_in_warp(value) (value)
#endif

/* The same, where the whole warp comes together. */
#ifndef uniform
#define uniform(value) same_in_warp(value)
#endif

/* What depends on this value is not worth working out before the loop that it is in. */
#ifndef afresh
#define afresh(value) (value)
#endif

/* No work should move past this point. */
#ifndef keep_order
#define keep_order() ((void)0)
#endif

/* The device memory at this address will be loaded soon. */
#ifndef prefetch
#define prefetch(at) ((void)(at))
#endif

/* The same for some bytes, all of which a whole warp asks for together. */
#ifndef prefetch_run
#define prefetch_run(at, bytes) ((void)(at), (void)(bytes))
#endif

/* Whether, with no dot product, the compiler gives each byte of a kept word its own register. */
#ifndef UNPACKS_BYTES
#define UNPACKS_BYTES 1
#endif
