/* A graph made ready to run within some bounds: fuse, plan memory, allocate, verify, compile. */
#pragma once

#include "plan/states.h"
#include "plan/weights.h"

typedef struct {
    symbol_sizes bounds; /* no higher than the graph's */
    bool no_fusion;      /* one node in each step */
    bool no_reuse;       /* every temporary has its own memory */
    /* If not zero: the graph's nodes, from the first with this symbol's rows on, are its sequel.
     * That reads no temporary of the others, and runs apart from them. */
    symbol_id sequel;
    bool pipelined; /* runs may overlap, where the placement suits: see executable_start */
} plan_options;

/* It owns its inputs, outputs and temporaries, and borrows the weights and states. */
typedef struct executable executable;

/* Adds the memory that executable_create would take on each device. The weights need not be loaded.
 */
keel_status executable_add_bytes(const weight_set *weights, const plan_options *options,
                                 size_t bytes[MAX_PLACES], keel_error *err);

/* The weights are loaded, and the states are of the same placement. */
keel_status executable_create(const weight_set *weights, const state_set *states,
                              const plan_options *options, executable **made, keel_error *err);

/* The same in two halves, so that a lack of memory shows before the weights load: the first needs
 * them only reserved. */
keel_status executable_reserve(const weight_set *weights, const state_set *states,
                               const plan_options *options, executable **made, keel_error *err);
keel_status executable_compile(executable *exe, keel_error *err);

void executable_free(executable *exe);

/* None of the rest compiles, or allocates unless it loads weights, and each refuses sizes above
 * the bounds. Rows in host memory have no gaps between them. */

/* Writes an input's first rows, on each device that reads it. An input starts as zero, and keeps
 * its rows between runs. */
keel_status executable_write(executable *exe, value_id input, const void *from, size_t rows,
                             keel_error *err);

/* Returns once the outputs are ready. Each run of neighbouring steps on one device costs one submit
 * and one wait. */
keel_status executable_run(executable *exe, const symbol_sizes *sizes, keel_error *err);
keel_status executable_run_sequel(executable *exe, const symbol_sizes *sizes, keel_error *err);

/* Whether a run may start before the last has ended; see plan/gpu_pipeline.h. */
bool executable_is_pipelined(const executable *exe);

/* For a pipelined executable: starts a run whose outputs are not wanted. The next may be written at
 * once. Until executable_run or executable_finish returns, nothing else may use the states, and
 * a failure may be that of any run. */
keel_status executable_start(executable *exe, const symbol_sizes *sizes, keel_error *err);
keel_status executable_finish(executable *exe, keel_error *err);

/* Called as each run of a pipelined executable ends. It may read that run's outputs, and write and
 * run the sequel. */
typedef struct {
    keel_status (*ended)(void *user, keel_error *err);
    void *user;
} run_handler;

void executable_on_end(executable *exe, run_handler handler);

/* For a graph with no copies: runs only these legs, counted from zero, and all at once. They are on
 * different devices, and the host's comes last, since its submit does the work. */
keel_status executable_run_together(executable *exe, const size_t *legs, size_t count,
                                    const symbol_sizes *sizes, keel_error *err);

/* Refuses rows that the last run did not make. */
keel_status executable_read(executable *exe, value_id output, size_t first_row, size_t rows,
                            void *to, keel_error *err);
