/* Lets successive runs of a plan flow through several GPUs together. A stage is one device's leg.
 * While a later stage works on one run, an earlier one works on the next.
 *
 * Each device takes the runs in order, one at a time, so its memory is used just as the verifier
 * saw it used. What a stage needs from elsewhere waits on the host until the stage is idle. */
#pragma once

#include "plan/placement.h"

typedef struct pipeline pipeline;

/* Whether two or more GPUs have work, and no device has two legs before the sequel, which is as in
 * plan_options. The rest need that. */
bool pipeline_suits(const placement *where, symbol_id sequel);

/* What waits on the host. */
size_t pipeline_bytes(const placement *where, symbol_id sequel, const symbol_sizes *bounds);

/* Called as each run leaves the last stage, while every device is idle. */
typedef struct {
    keel_status (*ended)(void *user, const symbol_sizes *sizes, keel_error *err);
    void *user;
} pipeline_exit;

/* NULL if out of memory. It borrows the placement and the plan. */
pipeline *pipeline_create(const placement *where, symbol_id sequel, const schedule *plan,
                          pipeline_exit at_exit);
void pipeline_set_program(pipeline *flow, size_t place, device_program *program);

/* Waits for the work that devices have been given, and drops the rest. NULL does nothing. */
void pipeline_free(pipeline *flow);

/* Keeps an input's first rows for the next run. */
void pipeline_write(pipeline *flow, value_id input, const void *from, size_t rows);

/* Writes the rows that are so kept at once, for a sequel. Every device is idle. */
keel_status pipeline_flush(pipeline *flow, keel_error *err);

/* The first moves each run on by a stage, and starts a new one. The second returns once all have
 * ended. A failure may be any run's, and ends them all. */
keel_status pipeline_start(pipeline *flow, symbol_sizes sizes, keel_error *err);
keel_status pipeline_finish(pipeline *flow, keel_error *err);
