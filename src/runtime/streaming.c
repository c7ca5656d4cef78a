#include "runtime/streaming.h"

/* The first may have to read the weights from the disk. */
enum { TRIALS = 2 };

/* Fewer tokens do not fill the CPU's tiles, so they say little about more. */
enum { LEAST_TIMED_TOKENS = 128 };

engine_options streaming_options(const engine_options *options) {
    engine_options made = *options;
    made.batch = MIN(MAX(options->batch, options->stream_batch), MAX_BATCH);
    made.offload.streams = true;
    return made;
}

bool should_stream(const stream_costs *costs, size_t tokens) {
    bool is_large = tokens >= STREAM_TRIAL_TOKENS;
    if (costs->seconds_per_token == 0 || !costs->trials) return is_large;
    if (is_large && costs->trials < TRIALS) return true;
    return tokens >= LEAST_STREAMED_TOKENS &&
           costs->streamed_seconds < costs->seconds_per_token * (double)tokens;
}

void note_step(stream_costs *costs, size_t tokens, bool streamed, double seconds) {
    if (streamed) {
        costs->trials++;
        costs->streamed_seconds = seconds;
        log_line(LOG_DEBUG, "a step of %zu tokens streamed its experts, in %.2f s", tokens,
                 seconds);
    } else if (tokens >= LEAST_TIMED_TOKENS) {
        costs->seconds_per_token = seconds / (double)tokens;
    }
}
