/* Operations in which each thread works alone. It takes four columns of the result, or one in the
 * modes that `column_of` has. */
#include "common.h"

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
    float angle = 0, cosine, sine;
    for (uint32_t axis = 0; axis < a->first.cols; axis++)
        angle += (float)(int32_t)load_id(a->first, row, axis) *
                 load_float(row_at(a->second, axis), col < pairs ? col : col - pairs);
    cosine_and_sine(angle, &cosine, &sine);
    return (col < pairs ? cosine : sine) * a->factor;
}

/* Of a number from 1 up: ln m = 2 atanh((m - 1) / (m + 1)), with m within a factor of root 2 of 1.
 */
DEVICE float logarithm(float x) {
    uint32_t exponent = (as_bits(x) - as_bits(0.70710678f)) >> 23;
    float m = as_float(as_bits(x) - (exponent << 23)), s = (m - 1) / (m + 1), square = s * s;
    float series = fused(square, fused(square, 2.0f / 9, 2.0f / 7), 2.0f / 5);
    series = fused(square, fused(square, series, 2.0f / 3), 2);
    return fused((float)exponent, 0.69314718f, series * s);
}

DEVICE float position_scale(const row_arguments *a, uint32_t row) {
    int32_t position = (int32_t)load_id(a->first, row, 0);
    uint32_t periods = position < 0 ? 0 : (uint32_t)position / a->period;
    return fused(a->factor, logarithm((float)(periods + 1)), 1);
}

DEVICE float column_of(const row_arguments *a, uint32_t mode, uint32_t row, uint32_t col) {
    if (mode == MAP_SOFTMAX_AT) return share_of_choice(a, row, col);
    if (mode == MAP_ROPE_TABLE) return table_entry(a, row, col);
    if (mode == MAP_POSITION_SCALE) return position_scale(a, row);
    uint32_t head = col / a->head_size, place = col % a->head_size;
    if (mode == MAP_CONCAT && place >= a->step)
        return load_float(row_at(a->second, row), col - (head + 1) * a->step);
    return load_float(row_at(a->first, row), a->first_col + head * a->step + place);
}

DEVICE void gather_quad(const row_arguments *a, uint32_t row, uint32_t quad) {
    uint32_t cols = a->first.cols, quads = runs_in(cols, 4), choice = quad / quads;
    uint32_t id = load_id(a->second, row, choice);
    if (id >= load_u32(a->first_count)) {
        report_fault(a->frame);
        return;
    }
    float x[4];
    load_quad(row_at(a->first, id), quad % quads * 4, cols, x);
    store_quad(row_at(a->result, row) + (uint64_t)choice * cols * 4, quad % quads * 4, cols, x);
}

DEVICE void load_second(const row_arguments *a, uint32_t row, uint32_t col, float *y) {
    uint32_t cols = a->result.cols;
    if (a->head_size == 1) {
        load_quad(row_at(a->second, row), col, cols, y);
        return;
    }
    UNROLL
    for (uint32_t i = 0; i < 4; i++)
        y[i] = load_float(row_at(a->second, row), least(col + i, cols - 1) / a->head_size);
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
    uint32_t cols = a->result.cols;
    float x[4], y[4] = {0, 0, 0, 0};
    if (mode == MAP_WEIGHTED_SUM)
        weigh_parts(a, row, col, x);
    else
        load_quad(row_at(a->first, row), col, cols, x);
    if (mode == MAP_ADD || mode == MAP_MUL || mode == MAP_GLU) load_second(a, row, col, y);
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (mode == MAP_ADD) x[i] += y[i];
        if (mode == MAP_MUL) x[i] *= y[i];
        if (mode == MAP_SCALE) x[i] *= a->factor;
        if (mode == MAP_SOFT_CAP) x[i] = soft_capped(x[i], a->factor);
        if (mode == MAP_GLU) x[i] = activated(a->glu - GLU_FIRST, x[i]) * y[i];
    }
    store_quad(row_at(a->result, row), col, cols, x);
}

KERNEL(map, row_arguments, MAP_THREADS, 1) {
    uint32_t mode = CONSTANT(CONSTANT_MODE), index = block_x() * MAP_THREADS + thread_index();
    uint32_t row = index / a.row_threads, col = index % a.row_threads;
    uint32_t count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (row >= count) return;
    if (mode == MAP_GATHER)
        gather_quad(&a, row, col);
    else if (mode <= MAP_GLU || mode == MAP_WEIGHTED_SUM)
        map_quad(&a, mode, row, 4 * col);
    else
        store_float(row_at(a.result, row), col, column_of(&a, mode, row, col));
}
