/* Operations in which each thread works alone. It takes four columns of a row; or one column of the
 * scores, for MAP_TOP_K, or of the result, for MAP_ROPE_TABLE and MAP_SOFTMAX_AT. */
#include "common.h"

/* Ordered as graph.h ranks scores: NaN above all, and both zeros equal. */
DEVICE uint32_t rank_key(float score) {
    uint32_t bits = as_bits(score + 0.0f);
    return magnitude_bits(score) > 0x7f800000 ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000u;
}

/* A column's place in the result is the count of columns that beat it. */
DEVICE void rank_column(const row_arguments *a, uint32_t row, uint32_t col) {
    uint64_t scores = row_at(a->first, row);
    uint32_t own = rank_key(load_float(scores, col)), rank = 0;
    for (uint32_t other = 0; other < a->first.cols; other++) {
        uint32_t key = rank_key(load_float(scores, other));
        rank += key > own || (key == own && other < col);
    }
    if (rank < a->result.cols) store_u32(row_at(a->result, row) + 4 * (uint64_t)rank, col);
}

DEVICE float chosen_score(const row_arguments *a, uint32_t row, uint32_t choice) {
    uint32_t id = load_id(a->second, row, choice);
    return load_float(row_at(a->first, row), least(id, a->first.cols - 1));
}

DEVICE float share_of_choice(const row_arguments *a, uint32_t row, uint32_t choice) {
    if (load_id(a->second, row, choice) >= a->first.cols) report_fault(a->frame);
    float highest = -__builtin_inff(), total = 0;
    for (uint32_t j = 0; j < a->result.cols; j++)
        highest = larger(highest, chosen_score(a, row, j));
    for (uint32_t j = 0; j < a->result.cols; j++)
        total += exponential(chosen_score(a, row, j) - highest);
    return exponential(chosen_score(a, row, choice) - highest) / total;
}

DEVICE float table_entry(const row_arguments *a, uint32_t row, uint32_t col) {
    uint32_t pairs = a->second.cols;
    float position = (float)(int32_t)load_id(a->first, row, 0), cosine, sine;
    cosine_and_sine(position * load_float(a->second.at, col < pairs ? col : col - pairs), &cosine,
                    &sine);
    return (col < pairs ? cosine : sine) * a->factor;
}

DEVICE void weigh_parts(const row_arguments *a, uint32_t row, uint32_t col, float *sums) {
    UNROLL
    for (int i = 0; i < 4; i++) sums[i] = 0;
    for (uint32_t j = 0; j < a->second.cols; j++) {
        float weight = load_float(row_at(a->second, row), j), part[4];
        load_quad(row_at(a->first, row) + (uint64_t)j * a->result.cols * 4, col, a->result.cols,
                  part);
        UNROLL
        for (int i = 0; i < 4; i++) sums[i] = fused(weight, part[i], sums[i]);
    }
}

DEVICE void map_quad(const row_arguments *a, uint32_t mode, uint32_t row, uint32_t col) {
    uint32_t cols = a->result.cols, source = row;
    float x[4], y[4] = {0, 0, 0, 0};
    if (mode == MAP_GATHER) {
        source = load_id(a->second, row, 0);
        if (source >= load_u32(a->first_count)) {
            report_fault(a->frame);
            return;
        }
    }
    if (mode == MAP_WEIGHTED_SUM)
        weigh_parts(a, row, col, x);
    else
        load_quad(row_at(a->first, source), col, cols, x);
    if (mode == MAP_ADD || mode == MAP_MUL || mode == MAP_GLU)
        load_quad(row_at(a->second, row), col, cols, y);
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (mode == MAP_ADD) x[i] += y[i];
        if (mode == MAP_MUL) x[i] *= y[i];
        if (mode == MAP_SCALE) x[i] *= a->factor;
        if (mode == MAP_SOFT_CAP) x[i] = soft_capped(x[i], a->factor);
        if (mode == MAP_GLU) x[i] = gated(a->glu, x[i], y[i]);
    }
    store_quad(row_at(a->result, row), col, cols, x);
}

KERNEL(map, row_arguments, MAP_THREADS, 1) {
    uint32_t mode = CONSTANT(CONSTANT_MODE), index = block_x() * MAP_THREADS + thread_index();
    uint32_t row = index / a.row_threads, col = index % a.row_threads;
    uint32_t count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (row >= count) return;
    if (mode == MAP_TOP_K)
        rank_column(&a, row, col);
    else if (mode == MAP_SOFTMAX_AT)
        store_float(row_at(a.result, row), col, share_of_choice(&a, row, col));
    else if (mode == MAP_ROPE_TABLE)
        store_float(row_at(a.result, row), col, table_entry(&a, row, col));
    else
        map_quad(&a, mode, row, 4 * col);
}
