/* The RMS norm of `first` by the gain `second`, plus `third` if there is one. A block takes one run
 * of the gain's length. */
#include "common.h"

KERNEL(norm, row_arguments, NORM_THREADS, 1) {
    uint32_t size = a.second.cols, runs = a.result.cols / size, row = block_x() / runs;
    uint32_t count = load_u32(a.frame.count), step = 4 * thread_count();
    uint64_t skipped = (uint64_t)(block_x() % runs) * size * 4, x = row_at(a.first, row) + skipped;
    wait_for_earlier_kernels();
    if (row >= count) return;
    float squares = 0, values[4];
    for (uint32_t col = 4 * thread_index(); col < size; col += step) {
        load_quad(x, col, size, values);
        UNROLL
        for (int i = 0; i < 4; i++) squares = fused(values[i], values[i], squares);
    }
    share_warp_sum(0, squares);
    block_barrier();
    float factor = norm_factor(sum_of_warps(0), size, a.factor);
    for (uint32_t col = 4 * thread_index(); col < size; col += step) {
        float gains[4], addends[4] = {0, 0, 0, 0};
        load_quad(x, col, size, values);
        load_quad(a.second.at, col, size, gains);
        if (a.third.at) load_quad(row_at(a.third, row) + skipped, col, size, addends);
        UNROLL
        for (int i = 0; i < 4; i++) values[i] = fused(values[i] * factor, gains[i], addends[i]);
        store_quad(row_at(a.result, row) + skipped, col, size, values);
    }
}
