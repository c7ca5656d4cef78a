/* What Hopper adds to platform.h: bulk copies, the barriers that they signal, and wgmma. Only
 * sm_90a runs these. A warpgroup is four neighbouring warps, of which the first is a multiple of 4.
 */
#pragma once

/* An mbarrier is 8 bytes of shared memory. A phase of it ends when `arrivals` have come, and all
 * the bytes that it expects. A block barrier must come between this and any use. */
DEVICE void mbarrier_init(uint32_t barrier, uint32_t arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n\t"
                 "fence.proxy.async.shared::cta;" ::"r"(shared_address(barrier)),
                 "r"(arrivals)
                 : "memory");
}

DEVICE void mbarrier_arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

DEVICE void mbarrier_arrive_expecting(uint32_t barrier, uint32_t bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes)
        : "memory");
}

/* A whole warp waits until the last phase that ended has this parity. At the start it is odd. */
DEVICE void mbarrier_wait(uint32_t barrier, uint32_t parity) {
    asm volatile("{\n\t.reg .pred done;\n"
                 "again:\n\t"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n\t"
                 "@!done bra again;\n\t}" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

/* From device memory to shared memory, in whole pieces. The bytes count towards `barrier`. */
DEVICE void copy_bulk(uint32_t offset, uint64_t at, uint32_t bytes, uint32_t barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(offset)),
                 "l"(at), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

/* A run of wgmma_bf16 lies between wgmma_start and wgmma_finish, with nothing else. */

DEVICE void wgmma_start() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define EIGHT_SUMS(at)                                                                \
    "+f"(sums[at]), "+f"(sums[(at) + 1]), "+f"(sums[(at) + 2]), "+f"(sums[(at) + 3]), \
        "+f"(sums[(at) + 4]), "+f"(sums[(at) + 5]), "+f"(sums[(at) + 6]), "+f"(sums[(at) + 7])
#define ALL_SUMS                                                                                  \
    EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32), EIGHT_SUMS(40), \
        EIGHT_SUMS(48), EIGHT_SUMS(56)

/* m64n128k16: adds the warp's 16 rows of `left`, laid out as for mma.sync, times 128 rows in shared
 * memory. Those are 128 bytes apart, from a multiple of 1,024, and piece p of row r lies at
 * p ^ r % 8. `offset` is that of the first of two pieces in row 0. */
DEVICE void wgmma_bf16(float *sums, const uint32_t *left, uint32_t offset) {
    const uint64_t swizzled_rows = 1ull << 62 | (1024ull >> 4) << 32 | 1ull << 16;
    uint64_t descriptor = swizzled_rows | shared_address(offset) >> 4;
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
                 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
                 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
                 : ALL_SUMS
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(descriptor)
                 : "memory");
}

DEVICE void wgmma_finish(float *sums) {
    asm volatile("wgmma.commit_group.sync.aligned;\n\twgmma.wait_group.sync.aligned 0;"
                 : ALL_SUMS::"memory");
}

/* Keeps the work that makes a register on this side of wgmma_start. */
DEVICE void settle(uint32_t *word) {
    asm volatile("" : "+r"(*word)::"memory");
}

/* To nearest, ties to even. */
DEVICE uint32_t two_bf16(float low, float high) {
    uint32_t word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

/* Each hex digit of `digits`, 0 to 7, picks a byte of high:low. */
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t digits) {
    return __nvvm_prmt(low, high, digits);
}
