/* Stages x for tiles_wgmma.cu, normed if there is a gain. A block takes one token, and a thread
 * makes a piece at a time. */
#include "staging.h"

#if GPU_TIER == TIER_MATRIX && defined(WARPGROUP_HEADER)
#include WARPGROUP_HEADER

/* Columns `first` and `first + 1`, or zeros past the end of a row, whose length is even. */
DEVICE uint64_t load_pair(uint64_t row, uint32_t first, uint32_t cols) {
    if (first >= cols) return 0;
    uint64_t at = row + (uint64_t)first * 4;
    return row % 8 ? two_words(load_u32(at), load_u32(at + 4)) : load_u64(at);
}

DEVICE float factor_of_norm(const product_arguments *a, uint64_t row) {
    float squares = 0;
    for (uint32_t first = 8 * thread_index(); first < a->cols; first += 8 * thread_count()) {
        float values[8];
        load_octet(row, first, a->cols, values);
        UNROLL
        for (int i = 0; i < 8; i++) squares = fused(values[i], values[i], squares);
    }
    share_warp_sum(0, squares);
    block_barrier();
    return norm_factor(sum_of_warps(0), a->cols, a->epsilon);
}

KERNEL(stage_wgmma, product_arguments, WGMMA_STAGE_THREADS, 1) {
    uint32_t token = block_x(), count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (token >= count) return;
    uint64_t row = row_at(a.x, token), records = a.staged + (uint64_t)token * SWIZZLED_BYTES;
    float factor = a.gain ? factor_of_norm(&a, row) : 1;
    for (uint32_t index = thread_index(); index < 8 * a.stages; index += thread_count()) {
        uint64_t pairs[4], gains[4];
        uint32_t words[4], first = index / 16 * WGMMA_COLS + index % 16 * 2;
        UNROLL
        for (uint32_t item = 0; item < 4; item++) {
            pairs[item] = load_pair(row, first + 32 * item, a.cols);
            gains[item] = a.gain ? load_pair(a.gain, first + 32 * item, a.cols) : two_floats(1, 1);
        }
        UNROLL
        for (int item = 0; item < 4; item++)
            words[item] = two_bf16(float_of(pairs[item], 0) * factor * float_of(gains[item], 0),
                                   float_of(pairs[item], 1) * factor * float_of(gains[item], 1));
        store_piece(records + (uint64_t)(index / 8) * a.stage_bytes + (index ^ token) % 8 * 16,
                    piece_of(words));
    }
}
#endif
