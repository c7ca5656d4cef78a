/* A kernel that breaks each of the machine's rules on request. */
#include "backend/gpu/kernels/platform.h"
#include "drivers/trials.h"

KERNEL(trials, trial_arguments, TRIAL_THREADS, 1) {
    trial which = (trial)CONSTANT(0);
    uint32_t thread = thread_index(), value = 0;
    uint64_t own = a.words + 4 * thread;
    if (which == TRIAL_EARLY_LOAD) value = load_u32(own);
    if (which == TRIAL_EARLY_STORE) store_u32(own, 0);
    if (which == TRIAL_EARLY_RETURN && thread == 77) return;
    wait_for_earlier_kernels();
    if (which != TRIAL_EARLY_LOAD) value = load_u32(own);

    switch (which) {
    case TRIAL_REVERSE:
    case TRIAL_REVERSE_WITH_NO_BARRIER:
        share_u32(4 * thread, value);
        if (which == TRIAL_REVERSE) block_barrier();
        value = shared_u32(4 * (TRIAL_THREADS - 1 - thread));
        break;
    case TRIAL_SWAP_WITH_NO_WARP_BARRIER:
        share_u32(4 * thread, value);
        value = shared_u32(4 * (thread ^ 1));
        break;
    case TRIAL_SUM_WARP:
        for (uint32_t mask = 1; mask < 32; mask *= 2) value += shuffle_xor(value, mask);
        break;
    case TRIAL_COPY:
    case TRIAL_COPY_WITH_NO_WAIT:
        copy_piece(16 * thread, own & ~(uint64_t)15);
        if (which == TRIAL_COPY) wait_for_copies();
        block_barrier();
        value = shared_u32(16 * thread);
        break;
    case TRIAL_LOAD_PAST_END:
        value = load_u8(own + 4);
        break;
    case TRIAL_STORE_BEFORE_START:
        store_u16(own - 2, 0);
        break;
    case TRIAL_MISALIGNED_LOAD:
        value = load_piece(a.words + 8)[0];
        break;
    case TRIAL_SHARE_PAST_END:
        share_u32(16 * thread + 16, value);
        break;
    case TRIAL_TWO_BARRIERS:
        if (thread < 64) block_barrier();
        block_barrier();
        break;
    case TRIAL_HALF_A_SHUFFLE:
        if (thread % 32 < 16) value = shuffle_xor(value, 1);
        break;
    case TRIAL_HALF_A_WAVE_RETURNS:
        share_u32(4 * thread, value);
        if (thread % 64 >= 32) return;
        block_barrier();
        break;
#if GPU_TIER >= TIER_DOT
    case TRIAL_DOT:
        value = (uint32_t)dot_instruction(value, value, 0);
        break;
#endif
    default:
        break;
    }
    store_u32(own, value);
}
