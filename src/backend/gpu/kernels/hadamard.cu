/* The Walsh-Hadamard transform. A warp takes one head, and a lane every 32nd column of it. */
#include "common.h"

enum { MAX_RUNS = MAX_VALUE_RUNS };

KERNEL(hadamard, row_arguments, MAP_THREADS, 1) {
    uint32_t item = block_x() * (MAP_THREADS / WARP) + warp_index(), lane = lane_index();
    uint32_t heads = a.result.cols / a.head_size, runs = a.head_size / WARP;
    uint32_t row = item / heads, first = item % heads * a.head_size + lane;
    uint32_t count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (row >= count) return;
    float values[MAX_RUNS] = {0};
    FOR_EACH_BELOW (r, MAX_RUNS, runs)
        values[r] = load_float(row_at(a.first, row), first + WARP * r);
    FOR_EACH_BELOW (r, MAX_RUNS, runs) UNROLL
    for (uint32_t bit = 1; bit < WARP; bit *= 2) {
        float other = as_float(shuffle_xor(as_bits(values[r]), bit));
        values[r] = lane & bit ? other - values[r] : other + values[r];
    }
    UNROLL
    for (uint32_t bit = 1; bit < MAX_RUNS; bit *= 2)
        FOR_EACH_BELOW (r, MAX_RUNS, bit < runs ? runs : 0) {
            if (r & bit) continue;
            float low = values[r], high = values[r | bit];
            values[r] = low + high;
            values[r | bit] = low - high;
        }
    float factor = 1 / square_root((float)a.head_size);
    FOR_EACH_BELOW (r, MAX_RUNS, runs)
        store_float(row_at(a.result, row), first + WARP * r, values[r] * factor);
}
