/* What trials.cu does, by its first constant. Each trial has blocks of TRIAL_THREADS, a word of
 * `words` for each thread, and a piece of shared memory for each. */
#pragma once

enum { TRIAL_THREADS = 128, TRIAL_SHARED_BYTES = 16 * TRIAL_THREADS };

typedef enum {
    TRIAL_REVERSE,
    TRIAL_REVERSE_WITH_NO_BARRIER,
    TRIAL_SWAP_WITH_NO_WARP_BARRIER,
    TRIAL_SUM_WARP,
    TRIAL_COPY,
    TRIAL_COPY_WITH_NO_WAIT,
    TRIAL_LOAD_PAST_END,
    TRIAL_STORE_BEFORE_START,
    TRIAL_MISALIGNED_LOAD,
    TRIAL_SHARE_PAST_END,
    TRIAL_TWO_BARRIERS,
    TRIAL_HALF_A_SHUFFLE,
    TRIAL_EARLY_LOAD,
    TRIAL_EARLY_STORE,
    TRIAL_EARLY_RETURN,
    TRIAL_HALF_A_WAVE_RETURNS,
    TRIAL_DOT,
} trial;

typedef struct {
    uint64_t words;
} trial_arguments;
