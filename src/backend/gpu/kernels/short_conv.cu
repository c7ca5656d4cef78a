/* A causal convolution over the tokens in a paged F32 state. A thread takes one column of a row. */
#include "states.h"

KERNEL(short_conv, short_conv_arguments, MAP_THREADS, 1) {
    uint32_t row = block_x(), col = block_y() * MAP_THREADS + thread_index(), cols = a.result.cols;
    uint32_t count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (row >= count || col >= cols) return;
    uint32_t sequence = load_id(a.sequences, row, 0);
    if (sequence >= load_u32(a.sequence_count)) {
        report_fault(a.frame);
        return;
    }
    int64_t first = (int64_t)(int32_t)load_id(a.positions, row, 0) - a.taps + 1;
    float sum = 0;
    for (uint32_t tap = 0; tap < a.taps; tap++) {
        if (first + tap < 0) continue;
        uint32_t entry = (uint32_t)(first + tap) / PAGE_PLACES;
        uint32_t place = (uint32_t)(first + tap) % PAGE_PLACES;
        uint32_t page = entry < a.pages.cols ? load_id(a.pages, sequence, entry) : a.history.pages;
        if (page >= a.history.pages) {
            report_fault(a.frame);
            return;
        }
        uint32_t octet = place / 8 * a.head_size + col % a.head_size;
        float x = load_float(head_at(a.history, page, col / a.head_size), 8 * octet + place % 8);
        sum = fused(load_float(a.weights, tap * cols + col), x, sum);
    }
    store_float(row_at(a.result, row), col, sum);
}
