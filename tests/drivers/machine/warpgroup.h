/* kernels/warpgroup_ptx.h on the fiber machine. */
#pragma once

#include "drivers/machine/machine.h"

MACHINE_INLINE void machine_wait_for_phase(const char *site, uint32_t barrier, uint32_t parity) {
    do {
        machine_now.operands[machine_lane()][0] = barrier;
        machine_now.operands[machine_lane()][1] = parity;
        machine_with_warp(site, machine_try_wait);
    } while (machine_now.thread->must_retry);
}

MACHINE_INLINE void machine_wgmma_bf16(const char *site, float *sums, const uint32_t *left,
                                       uint32_t offset) {
    uint32_t *operands = machine_now.operands[machine_lane()];
    __builtin_memcpy(operands, left, 4 * sizeof *left);
    operands[4] = offset;
    machine_now.thread->sums = sums;
    machine_with_warp(site, machine_wgmma);
}

#define mbarrier_init(barrier, arrivals) machine_mbarrier_init(MACHINE_SITE, barrier, arrivals)
#define mbarrier_arrive(barrier) machine_mbarrier_arrive(MACHINE_SITE, barrier, 0)
#define mbarrier_arrive_expecting(barrier, bytes) \
    machine_mbarrier_arrive(MACHINE_SITE, barrier, bytes)
#define mbarrier_wait(barrier, parity) machine_wait_for_phase(MACHINE_SITE, barrier, parity)
#define copy_bulk(offset, at, bytes, barrier) \
    machine_copy_bulk(MACHINE_SITE, offset, at, bytes, barrier)

#define wgmma_start() ((void)0)
#define wgmma_bf16(sums, left, offset) machine_wgmma_bf16(MACHINE_SITE, sums, left, offset)
#define wgmma_finish(sums) ((void)(sums))
#define settle(word) ((void)(word))
#define two_bf16(low, high) (machine_to_bf16(low) | machine_to_bf16(high) << 16)

DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t digits) {
    uint32_t indices = 0;
    for (int i = 0; i < 4; i++) indices |= (digits >> 4 * i & 15) << 8 * i;
    return look_up_bytes(low, high, indices);
}
