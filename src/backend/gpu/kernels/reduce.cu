/* Operations that need a sum along a row. A warp takes one head's sum, or one row's choices. */
#include "common.h"

DEVICE void sum_head(const row_arguments *a, uint32_t row, uint32_t head) {
    uint64_t x = row_at(a->first, row) + (uint64_t)head * a->head_size * 4;
    float sum = 0;
    for (uint32_t col = 8 * lane_index(); col < a->head_size; col += 8 * WARP) {
        float values[8];
        load_octet(x, col, a->head_size, values);
        UNROLL
        for (int i = 0; i < 8; i++) sum += values[i];
    }
    sum = sum_over_lanes(sum, ALL_LANES);
    if (lane_index() == 0) store_float(row_at(a->result, row), head, sum);
}

DEVICE float chosen(const row_arguments *a, uint32_t row, uint32_t choice) {
    uint32_t id = load_id(a->second, row, choice);
    if (id >= a->first.cols) report_fault(a->frame);
    return load_float(row_at(a->first, row), least(id, a->first.cols - 1));
}

DEVICE void take_choices(const row_arguments *a, uint32_t mode, uint32_t row) {
    uint32_t lane = lane_index();
    uint64_t x = row_at(a->first, row);
    float highest = -__builtin_inff(), total = 0;
    if (mode == REDUCE_SOFTMAX) {
        for (uint32_t col = lane; col < a->first.cols; col += WARP)
            highest = larger(highest, load_float(x, col));
        highest = largest_over_lanes(highest, ALL_LANES);
        for (uint32_t col = lane; col < a->first.cols; col += WARP)
            total += exponential(load_float(x, col) - highest);
    }
    if (mode == REDUCE_NORMALIZED)
        for (uint32_t j = lane; j < a->result.cols; j += WARP) total += chosen(a, row, j);
    if (mode != REDUCE_TAKE) total = sum_over_lanes(total, ALL_LANES);
    for (uint32_t j = lane; j < a->result.cols; j += WARP) {
        float value = chosen(a, row, j);
        if (mode == REDUCE_SOFTMAX) value = exponential(value - highest) / total;
        if (mode == REDUCE_NORMALIZED) value /= total + a->factor;
        store_float(row_at(a->result, row), j, value);
    }
}

KERNEL(reduce, row_arguments, MAP_THREADS, 1) {
    uint32_t mode = CONSTANT(CONSTANT_MODE), item = block_x() * (MAP_THREADS / WARP) + warp_index();
    uint32_t items = mode == REDUCE_SUM ? a.result.cols : 1, count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (item / items >= count) return;
    if (mode == REDUCE_SUM)
        sum_head(&a, item / items, item % items);
    else
        take_choices(&a, mode, item);
}
