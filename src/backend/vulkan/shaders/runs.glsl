// The operands of a recurrent operation, and its runs and marks, as graph.h describes them.

RESULT(float, result);
INPUT(1, float, x);
UPDATED(SLOT_STATES, float, states);
UPDATED(SLOT_LOG, float, logged);
INPUT(SLOT_RUNS, uint, runs);
INPUT(SLOT_MARKS, uint, marks);

const uint NO_ROW = 0xffffffffu, MARK_SLOT = 0, MARK_LOG = 1;

struct token_run {
    uint first, count, slot, log_row, replay;
};

// One that is out of range is reported, and has a count of zero.
token_run run_at(uint index) {
    uint at = row_at(SLOT_RUNS, index), rows = rows_now();
    token_run run = token_run(runs[at], runs[at + 1], runs[at + 2], runs[at + 3], runs[at + 4]);
    bool has_slot = run.slot < args.slots;
    bool may_replay =
        has_slot && run.log_row < args.log_rows && run.replay <= args.log_rows - run.log_row;
    if (run.count != 0 && (run.first >= rows || run.count > rows - run.first ||
                           (!has_slot && run.slot != NO_ROW) || (run.replay != 0 && !may_replay))) {
        fault = 1;
        run.count = 0;
    }
    return run;
}

uint mark_of(uint row, uint which) {
    return marks[row_at(SLOT_MARKS, row) + which];
}

// Whether a mark names one of so many rows. If it is not NO_ROW either, that is reported.
bool is_marked(uint mark, uint count) {
    return mark != NO_ROW && check_index(mark, count);
}
