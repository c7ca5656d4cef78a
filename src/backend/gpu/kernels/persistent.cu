/* A whole step in one launch. Each processor has one block, which takes its share of each phase's
 * blocks. A phase waits for the one before only where its kernel would, so it prefetches meanwhile.
 *
 * A block arrives once for each phase, and never before all have arrived for the one before. So a
 * count of n times the blocks means that n phases have ended, and the very last arrival can wrap
 * the count to zero. The launch is cooperative, so every block that is waited for is running. */
#include "common.h"

#ifdef HAS_MMA
#define FIELD(name) shared_u32(PHASE_AT + __builtin_offsetof(gpu_phase, name))

DEVICE uint32_t holds_piece(void) {
    return 16 * thread_index() < sizeof(gpu_phase);
}

DEVICE void fetch_phase(const persistent_arguments *a, uint32_t phase) {
    uint32_t offset = 16 * thread_index();
    if (holds_piece() && phase < a->count)
        copy_piece(NEXT_PHASE_AT + offset, a->phases + (phase * sizeof(gpu_phase) + offset));
}

/* The first warp calls these two, while the others wait. */

DEVICE void begin_phase(const persistent_arguments *a, uint32_t phase) {
    uint32_t offset = 16 * thread_index();
    wait_for_copies();
    if (holds_piece()) share_piece(PHASE_AT + offset, shared_piece(NEXT_PHASE_AT + offset));
    fetch_phase(a, phase + 1);
    if (thread_index() != 0) return;
    share_u32(PHASE_NUMBER_AT, phase);
    share_u32(PHASE_AWAITED_AT, phase * blocks_x());
    share_u32(PHASE_BLOCK_AT, block_x());
}

DEVICE void end_block(const persistent_arguments *a) {
    uint32_t phase = shared_u32(PHASE_NUMBER_AT), block = shared_u32(PHASE_BLOCK_AT) + blocks_x();
    uint32_t blocks = FIELD(blocks);
    warp_barrier();
    if (block < blocks) {
        if (thread_index() == 0) share_u32(PHASE_BLOCK_AT, block);
        return;
    }
    await_earlier_phases();
    if (thread_index() == 0) arrive_at(a->arrivals, a->count * blocks_x());
    begin_phase(a, phase + 1);
}

/* Its state is in shared memory, so that a phase has all the registers. */
KERNEL(persistent, persistent_arguments, PHASE_THREADS, 1) {
    wait_for_earlier_kernels();
    if (thread_index() == 0) share_u64(PHASE_COUNTER_AT, a.arrivals);
    fetch_phase(&a, 0);
    if (thread_index() < WARP) begin_phase(&a, 0);
    for (;;) {
        block_barrier();
        if (shared_u32(PHASE_NUMBER_AT) == a.count) return;
        if (shared_u32(PHASE_BLOCK_AT) < FIELD(blocks) && thread_index() < FIELD(threads))
            run_phase(FIELD(kind));
        block_barrier();
        if (thread_index() < WARP) end_block(&a);
    }
}
#endif
