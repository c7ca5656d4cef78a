/* Experts that stay on the CPU make a long prompt slow. A discrete GPU can run them instead, if
 * they are copied to it for each step, which pays only for a large step and a fast link. So the
 * engine has a plan of each kind, and times both on the steps that it runs. */
#pragma once

#include "runtime/options.h"

/* Streaming is first tried on a step of this many tokens, and never used below the second. */
enum { STREAM_TRIAL_TOKENS = 1024, LEAST_STREAMED_TOKENS = 256 };

/* The options of an engine that streams. */
engine_options streaming_options(const engine_options *options);

/* Start from {0}. */
typedef struct {
    size_t trials;
    double streamed_seconds;  /* of a step, which hardly depends on its size */
    double seconds_per_token; /* without streaming; zero until that is known */
} stream_costs;

bool should_stream(const stream_costs *costs, size_t tokens);
void note_step(stream_costs *costs, size_t tokens, bool streamed, double seconds);
