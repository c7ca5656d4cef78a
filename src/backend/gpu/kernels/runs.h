/* The runs and marks of a recurrent operation, as graph.h describes them. */
#pragma once

#include "common.h"

#define NO_ROW (~0u)

enum { MARK_SLOT, MARK_LOG };

typedef struct {
    uint32_t first, count, slot, log, replay;
} token_run;

/* One that is out of range is reported, and has a count of zero. */
DEVICE token_run run_at(const recurrent_arguments *a, uint32_t index, uint32_t rows) {
    token_run run = {load_id(a->runs, index, 0), load_id(a->runs, index, 1),
                     load_id(a->runs, index, 2), load_id(a->runs, index, 3),
                     load_id(a->runs, index, 4)};
    int has_slot = run.slot < a->slot_count;
    int may_replay = has_slot && run.log < a->log_count && run.replay <= a->log_count - run.log;
    if (run.count && (run.first >= rows || run.count > rows - run.first ||
                      (!has_slot && run.slot != NO_ROW) || (run.replay && !may_replay))) {
        report_fault(a->frame);
        run.count = 0;
    }
    return run;
}

/* Whether a mark names one of so many rows. If it is not NO_ROW either, that is reported. */
DEVICE int is_marked(const recurrent_arguments *a, uint32_t mark, uint32_t count) {
    if (mark >= count && mark != NO_ROW) report_fault(a->frame);
    return mark < count;
}
