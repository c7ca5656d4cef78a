/* An activation of `first`; or, with no activation, its Snake by `second` and `third`. A thread
 * takes four columns of a row. */
#include "snake.h"

KERNEL(pointwise, row_arguments, MAP_THREADS, 1) {
    uint32_t index = block_x() * MAP_THREADS + thread_index(), cols = a.result.cols;
    uint32_t row = index / a.row_threads, col = index % a.row_threads * 4;
    uint32_t count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (row >= count) return;
    float values[4];
    load_quad(row_at(a.first, row), col, cols, values);
    if (a.glu == GLU_NONE) {
        float frequencies[4], gains[4];
        load_quad(a.second.at, col, cols, frequencies);
        load_quad(a.third.at, col, cols, gains);
        apply_snake(frequencies, gains, values);
    } else {
        UNROLL
        for (int i = 0; i < 4; i++) values[i] = activated(a.glu - GLU_FIRST, values[i]);
    }
    store_quad(row_at(a.result, row), col, cols, values);
}
