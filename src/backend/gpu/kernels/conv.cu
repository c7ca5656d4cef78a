/* A convolution in F32, then an addition and a Snake if there are any; graph.h has the formula.
 *
 * A block takes CONV_GROUPS values of g times one or two runs of CONV_RUN columns of one phase. A
 * thread has eight groups, 16 apart, times four neighbouring columns of each run. The work goes in
 * steps of one tap of 16 channels, and each step's numbers are copied while the last is multiplied.
 * The taps share one copy of x, which has all the rows that they reach. */
#include "snake.h"

enum { QUADS = 4, STEP_CHANNELS = 4 * QUADS, LINES_AT_ONCE = CONV_THREADS / QUADS };

typedef struct {
    uint32_t first_group, phase, first_col, x_rows;
} conv_tile;

typedef float conv_sums[2][8][4];

DEVICE uint32_t run_count(void) {
    return CONSTANT(CONSTANT_RUNS);
}

DEVICE uint32_t x_offset(uint32_t buffer, uint32_t quad, uint32_t line) {
    return 16 * ((buffer * QUADS + quad) * CONV_X_LINES + line);
}

/* Neighbouring threads read neighbouring pieces, and the odd count of lines between a thread's own
 * keeps the copies apart too. */
DEVICE uint32_t weight_offset(uint32_t buffer, uint32_t quad, uint32_t col) {
    uint32_t line = col % 4 * (CONV_RUN / 2 + 1) + col / 4;
    return x_offset(2, 0, 0) + 16 * ((buffer * QUADS + quad) * CONV_WEIGHT_LINES + line);
}

DEVICE void fetch_quad(uint32_t offset, uint64_t row, uint32_t channel, uint32_t channels) {
    float values[4] = {0, 0, 0, 0};
    if (CONSTANT(CONSTANT_ALIGNED) && channel < channels) {
        copy_piece(offset, row + (uint64_t)channel * 4);
        return;
    }
    if (!CONSTANT(CONSTANT_ALIGNED)) load_quad(row, channel, channels, values);
    share_piece(offset, piece_of_floats(values));
}

DEVICE void fetch_step(const conv_arguments *a, conv_tile tile, uint32_t step, uint32_t chunk,
                       uint32_t tap) {
    uint32_t quad = thread_index() % QUADS, own = thread_index() / QUADS;
    uint32_t channel = chunk * STEP_CHANNELS + 4 * quad, channels = a->x.cols;
    UNROLL
    for (uint32_t run = 0; run < 2; run++) {
        if (run >= run_count()) continue;
        uint32_t col = run * CONV_RUN + own;
        uint32_t row = tile.phase * a->width + least(tile.first_col + col, a->width - 1);
        fetch_quad(weight_offset(step % 2, quad, col),
                   row_at(a->weights, row) + (uint64_t)tap * channels * 4, channel, channels);
    }
    if (tap) return;
    UNROLL_BY(1)
    for (uint32_t line = own; line < CONV_GROUPS + a->reach; line += LINES_AT_ONCE) {
        uint32_t row = tile.first_group + line - a->padding; /* wraps round before the start */
        fetch_quad(x_offset(chunk % 2, quad, line), row_at(a->x, row), channel,
                   row < tile.x_rows ? channels : 0);
    }
}

/* A warp is 8 threads across the columns and 4 along the groups. */
DEVICE uint32_t own_col(void) {
    return 4 * (lane_index() % 8 + 8 * (warp_index() / 4));
}

DEVICE uint32_t own_group(void) {
    return lane_index() / 8 + 4 * (warp_index() % 4);
}

DEVICE void multiply_step(uint32_t weights, uint32_t x, conv_sums sums) {
    UNROLL_BY(1)
    for (uint32_t quad = 0; quad < QUADS; quad++) {
        float w[2][4][4], values[4];
        UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t col = i / 4 * CONV_RUN + i % 4;
            if (i / 4 < run_count())
                unpack_floats(shared_piece(weights + weight_offset(0, quad, col)), w[i / 4][i % 4]);
        }
        UNROLL
        for (uint32_t t = 0; t < 8; t++) {
            unpack_floats(shared_piece(x + x_offset(0, quad, 16 * t)), values);
            UNROLL
            for (uint32_t i = 0; i < 32; i++) {
                uint32_t k = i / 8, run = i / 4 % 2, col = i % 4;
                if (run < run_count())
                    sums[run][t][col] = fused(w[run][col][k], values[k], sums[run][t][col]);
            }
        }
    }
}

DEVICE void finish_run(const conv_arguments *a, conv_tile tile, uint32_t col, float (*sums)[4]) {
    if (col >= a->width) return;
    float bias[4], frequencies[4] = {0, 0, 0, 0}, gains[4] = {0, 0, 0, 0};
    load_quad(a->bias, col, a->width, bias);
    if (a->snaked.at) {
        load_quad(a->frequencies, col, a->width, frequencies);
        load_quad(a->gains, col, a->width, gains);
    }
    /* Shifting the sums keeps them in registers without eight copies of this. */
    UNROLL_BY(1)
    for (uint32_t t = 0; t < 8; t++) {
        uint32_t row = (tile.first_group + own_group() + 16 * t) * a->phases + tile.phase - a->skip;
        float values[4], addends[4] = {0, 0, 0, 0};
        UNROLL
        for (int i = 0; i < 4; i++) values[i] = sums[0][i] + bias[i];
        UNROLL
        for (int i = 0; i < 7 * 4; i++) sums[i / 4][i % 4] = sums[i / 4 + 1][i % 4];
        if (row >= tile.x_rows * a->phases) continue;
        if (a->addend.at) load_quad(row_at(a->addend, row), col, a->width, addends);
        UNROLL
        for (int i = 0; i < 4; i++) values[i] += addends[i];
        if (a->result.at) store_quad(row_at(a->result, row), col, a->width, values);
        if (!a->snaked.at) continue;
        apply_snake(frequencies, gains, values);
        store_quad(row_at(a->snaked, row), col, a->width, values);
    }
}

KERNEL(conv, conv_arguments, CONV_THREADS, 2) {
    uint32_t cols = run_count() * CONV_RUN, across = runs_in(a.width, cols);
    conv_tile tile = {block_x() / across / a.phases * CONV_GROUPS, block_x() / across % a.phases,
                      block_x() % across * cols, load_u32(a.frame.count)};
    wait_for_earlier_kernels();
    if (!tile.x_rows || tile.first_group >= tile.x_rows + (tile.phase < a.skip)) return;

    conv_sums sums;
    UNROLL
    for (int i = 0; i < 64; i++) sums[i / 32][i / 4 % 8][i % 4] = 0;
    uint32_t steps = runs_in(a.x.cols, STEP_CHANNELS) * a.taps, chunk = 0, tap = 0;
    uint32_t has_cols = tile.first_col + own_col() < a.width;
    fetch_step(&a, tile, 0, 0, 0);
    for (uint32_t step = 0; step < steps; step++) {
        uint32_t weights = weight_offset(step % 2, 0, own_col()) - weight_offset(0, 0, 0);
        uint32_t x = x_offset(chunk % 2, 0, own_group() + tap * a.dilation);
        if (++tap == a.taps) tap = 0, chunk++;
        wait_for_copies();
        block_barrier();
        if (step + 1 < steps) fetch_step(&a, tile, step + 1, chunk, tap);
        if (has_cols) multiply_step(weights, x, sums);
    }
    UNROLL
    for (uint32_t run = 0; run < 2; run++)
        if (run < run_count())
            finish_run(&a, tile, tile.first_col + run * CONV_RUN + own_col(), sums[run]);
}
