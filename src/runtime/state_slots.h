/* Where each sequence's recurrent state lies, and what a step does to it. It touches no device.
 *
 * A step never changes the state that its sequence has. A long chunk saves its result in another
 * slot. A short one only logs its tokens' updates, and the sequence's next step first replays those
 * that were accepted, in the same pass over the state. */
#pragma once

#include "model/model.h"
#include "runtime/page_pool.h"

typedef struct {
    int32_t slot;  /* NO_PAGE before the first token */
    size_t replay; /* accepted tokens that are in the log, and not yet in the slot */
    bool half; /* of its log that has them. A step writes the other, since a GPU does both at once.
                */
    /* During a step: the slot that will have its first `saved` tokens, or NO_PAGE. It logs the
     * rest. */
    int32_t next;
    size_t saved;
} sequence_state;

typedef struct {
    page_pool slots; /* snapshots hold them too */
    sequence_state *sequences;
    size_t depth; /* the longest chunk that is logged */
} state_slots;

/* Sets the shape's state_slots and log_rows, from its sequences. */
void slots_choose(forward_shape *shape, size_t depth, size_t snapshots);

/* False if out of memory. Free it either way. */
bool slots_init(state_slots *states, const forward_shape *shape);
void slots_free(state_slots *states);

/* Whether a chunk of so many tokens needs a free slot. */
bool slots_need_one(const state_slots *states, size_t sequence, size_t count);
void slots_reserve(state_slots *states, size_t sequence, size_t count);

/* Fills in the chunk's row of forward_inputs.runs, and its rows of .marks. */
void slots_describe(const state_slots *states, size_t sequence, size_t first_row, size_t count,
                    recurrent_run *run, recurrent_mark *marks);

/* After a run that reached every layer, whether or not its tokens are accepted. */
static inline void slots_note_replayed(state_slots *states, size_t sequence) {
    states->sequences[sequence].replay = 0;
}

/* Returns how many of `count` tokens it kept, which for part of a long chunk is none. */
size_t slots_accept(state_slots *states, size_t sequence, size_t count);

/* Lets go of a sequence's state, and shares `slot` with it, unless that is NO_PAGE. */
void slots_restart(state_slots *states, size_t sequence, int32_t slot);
