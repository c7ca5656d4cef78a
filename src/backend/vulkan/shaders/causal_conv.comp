// A causal convolution whose state is a sequence's last inputs, oldest first. An invocation takes one
// column of one token. But all the tokens that read a run's slot are left to that of the run's
// first, which then writes the slot too.
#version 450
#define ARGUMENTS recurrent_arguments
#include "common.glsl"
#include "runs.glsl"

layout(local_size_x = THREADS) in;

INPUT(6, float, weights);
INPUT(7, float, bias);

token_run run = token_run(0, 0, 0, 0, 0);
uint col, reach;

// The input `back` tokens before the run's token `index`.
float input_of(uint index, uint back) {
    if (back <= index) return x[row_at(1, run.first + index - back) + col];
    uint before = back - index;
    if (before <= run.replay) return logged[row_at(SLOT_LOG, run.log_row + run.replay - before) + col];
    if (run.slot == NO_ROW) return 0;
    return states[row_at(SLOT_STATES, run.slot) + (reach + run.replay - before) * args.cols + col];
}

// The state after so many of the run's tokens. In place, each input is read before it is lost.
void save_state(uint slot, uint tokens) {
    for (uint i = 0; i < reach; i++)
        states[row_at(SLOT_STATES, slot) + i * args.cols + col] = input_of(tokens, reach - i);
}

void convolve(uint index) {
    uint row = run.first + index, slot = mark_of(row, MARK_SLOT), log_row = mark_of(row, MARK_LOG);
    float sum = args.has_bias != 0 ? bias[row_at(7, 0) + col] : 0;
    for (uint tap = 0; tap < args.taps; tap++)
        sum += weights[row_at(6, 0) + tap * args.cols + col] *
               input_of(index, reach - tap * args.dilation);
    result[row_at(0, row) + col] = activate(MODE, sum);
    if (is_marked(log_row, args.log_rows)) logged[row_at(SLOT_LOG, log_row) + col] = input_of(index, 0);
    if (is_marked(slot, args.slots) && slot != run.slot) save_state(slot, index + 1);
}

void update_own_slot() {
    uint saved = 0;
    for (uint index = 0; index < run.count; index++)
        if (mark_of(run.first + index, MARK_SLOT) == run.slot) saved = index + 1;
    if (saved != 0 || run.replay != 0) save_state(run.slot, saved);
}

void main() {
    uint row = gl_WorkGroupID.y;
    col = gl_GlobalInvocationID.x;
    reach = (args.taps - 1) * args.dilation;
    if (row >= rows_now() || col >= args.cols) return;
    bool checks_all = row == 0 && gl_WorkGroupID.x == 0;
    for (uint index = 0; index < count_now(args.runs) && (run.count == 0 || checks_all); index++) {
        token_run other = run_at(index);
        if (row - other.first < other.count) run = other;
    }
    if (run.count == 0) return;
    uint first = row - run.first, end = first == 0 ? min(reach, run.count) : first < reach ? 0 : first + 1;
    for (uint index = first; index < end; index++) convolve(index);
    if (first == 0 && run.slot != NO_ROW) update_own_slot();
}
