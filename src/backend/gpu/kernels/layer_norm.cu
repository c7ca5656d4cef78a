/* The layer norm of `first`, with the gain `second` and the bias `third`. A block takes a row: its
 * mean, then its variance about that, then the result. */
#include "common.h"

/* Each pass has its own words of shared memory. */
DEVICE float sum_over_block(uint32_t pass, float value) {
    share_warp_sum(4 * WARP * pass, value);
    block_barrier();
    return sum_of_warps(4 * WARP * pass);
}

KERNEL(layer_norm, row_arguments, NORM_THREADS, 1) {
    uint32_t cols = a.result.cols, own = 4 * thread_index(), step = 4 * thread_count();
    uint32_t count = load_u32(a.frame.count);
    uint64_t x = row_at(a.first, block_x());
    wait_for_earlier_kernels();
    if (block_x() >= count) return;
    float sum = 0, squares = 0, values[4];
    for (uint32_t col = own; col < cols; col += step) {
        load_quad(x, col, cols, values);
        sum += (values[0] + values[1]) + (values[2] + values[3]);
    }
    float mean = sum_over_block(0, sum) / (float)cols;
    for (uint32_t col = own; col < cols; col += step) {
        load_quad(x, col, cols, values);
        UNROLL
        for (uint32_t i = 0; i < 4; i++)
            if (col + i < cols) squares = fused(values[i] - mean, values[i] - mean, squares);
    }
    squares = sum_over_block(1, squares);
    /* Squares that overflow would give just the bias, and hide the fault. */
    float factor = squares < __builtin_inff() ? norm_factor(squares, cols, a.factor) : NOT_A_NUMBER;
    for (uint32_t col = own; col < cols; col += step) {
        float gains[4], biases[4];
        load_quad(x, col, cols, values);
        load_quad(a.second.at, col, cols, gains);
        load_quad(a.third.at, col, cols, biases);
        UNROLL
        for (int i = 0; i < 4; i++)
            values[i] = fused((values[i] - mean) * factor, gains[i], biases[i]);
        store_quad(row_at(a.result, block_x()), col, cols, values);
    }
}
