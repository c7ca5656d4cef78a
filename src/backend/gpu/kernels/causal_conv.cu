/* A causal convolution whose state is a sequence's last inputs, oldest first. A thread takes one
 * column of one token. But all the tokens that read a run's slot are left to the thread of the
 * run's first, which then writes that slot too. */
#include "runs.h"

typedef struct {
    const recurrent_arguments *a;
    token_run run;
    uint32_t col, reach;
} column;

/* The input `back` tokens before the run's token `index`. */
DEVICE float input_of(const column *c, uint32_t index, uint32_t back) {
    const recurrent_arguments *a = c->a;
    uint32_t before = back - index, replay = c->run.replay;
    if (back > index && c->run.slot == NO_ROW) return 0;
    uint64_t row = back <= index      ? row_at(a->x, c->run.first + index - back)
                   : before <= replay ? row_at(a->log, c->run.log + replay - before)
                                      : row_at(a->slots, c->run.slot) +
                                            (uint64_t)(c->reach + replay - before) * a->x.cols * 4;
    return load_float(row, c->col);
}

/* The state after so many of the run's tokens. In place, each input is read before it is lost. */
DEVICE void save_state(const column *c, uint32_t slot, uint32_t tokens) {
    for (uint32_t first = 0; first < c->reach; first += 4) {
        float inputs[4];
        FOR_EACH_BELOW (i, 4, c->reach - first)
            inputs[i] = input_of(c, tokens, c->reach - first - i);
        FOR_EACH_BELOW (i, 4, c->reach - first)
            store_float(row_at(c->a->slots, slot), (first + i) * c->a->x.cols + c->col, inputs[i]);
    }
}

DEVICE void convolve(const column *c, uint32_t index) {
    const recurrent_arguments *a = c->a;
    uint32_t row = c->run.first + index;
    uint32_t slot = load_id(a->marks, row, MARK_SLOT), log = load_id(a->marks, row, MARK_LOG);
    float sum = a->bias ? load_float(a->bias, c->col) : 0;
    for (uint32_t first = 0; first < a->taps; first += 4) {
        float weights[4], inputs[4];
        FOR_EACH_BELOW (i, 4, a->taps - first) {
            weights[i] = load_float(a->weights, (first + i) * a->x.cols + c->col);
            inputs[i] = input_of(c, index, c->reach - (first + i) * a->dilation);
        }
        FOR_EACH_BELOW (i, 4, a->taps - first) sum = fused(weights[i], inputs[i], sum);
    }
    store_float(row_at(a->result, row), c->col, activated(a->activation, sum));
    if (is_marked(a, log, a->log_count))
        store_float(row_at(a->log, log), c->col, input_of(c, index, 0));
    if (is_marked(a, slot, a->slot_count) && slot != c->run.slot) save_state(c, slot, index + 1);
}

DEVICE void start_run(const column *c) {
    for (uint32_t index = 0; index < least(c->reach, c->run.count); index++) convolve(c, index);
    if (c->run.slot == NO_ROW) return;
    uint32_t saved = 0;
    for (uint32_t first = 0; first < c->run.count; first += 8) {
        UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t index = least(first + i, c->run.count - 1);
            if (load_id(c->a->marks, c->run.first + index, MARK_SLOT) == c->run.slot)
                saved = index + 1;
        }
    }
    if (saved || c->run.replay) save_state(c, c->run.slot, saved);
}

KERNEL(causal_conv, recurrent_arguments, MAP_THREADS, 1) {
    uint32_t row = block_x(), rows = load_u32(a.frame.count), runs = load_u32(a.run_count);
    column c = {
        &a, {0, 0, 0, 0, 0}, block_y() * MAP_THREADS + thread_index(), (a.taps - 1) * a.dilation};
    wait_for_earlier_kernels();
    if (row >= rows || c.col >= a.x.cols) return;
    /* The first block checks every run. */
    for (uint32_t index = 0; index < runs && !(c.run.count && (row || block_y())); index++) {
        token_run run = run_at(&a, index, rows);
        if (row - run.first < run.count) c.run = run;
    }
    if (!c.run.count) return;
    if (row == c.run.first)
        start_run(&c);
    else if (row - c.run.first >= c.reach)
        convolve(&c, row - c.run.first);
}
