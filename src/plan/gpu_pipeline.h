/* Lets successive runs of a plan flow through several GPUs together. A stage is one device's leg.
 * While a later stage works on one run, an earlier one works on the next.
 *
 * Each device takes the runs in order, one at a time, so its memory is used just as the verifier
 * saw it used. What a stage needs from elsewhere waits on the host until the stage is idle. */
#pragma once

#include "plan/placement.h"

typedef struct pipeline pipeline;

/* Whether two or more GPUs have work, and no device has two legs. The rest need that. */
bool pipeline_suits(const placement *where);

/* What waits on the host. */
size_t pipeline_bytes(const placement *where, const symbol_sizes *bounds);

/* NULL if out of memory. It borrows both. */
pipeline *pipeline_create(const placement *where, const schedule *plan);
void pipeline_set_program(pipeline *flow, size_t place, device_program *program);

/* Waits for the work that devices have been given, and drops the rest. NULL does nothing. */
void pipeline_free(pipeline *flow);

/* Keeps an input's first rows for the next run. */
void pipeline_write(pipeline *flow, value_id input, const void *from, size_t rows);

/* The first moves each run on by a stage, and starts a new one. The second returns once all have
 * ended. A failure may be any run's, and ends them all. */
keel_status pipeline_start(pipeline *flow, const symbol_sizes *sizes, keel_error *err);
keel_status pipeline_finish(pipeline *flow, keel_error *err);
