/* A schedule: a graph cut into steps, with memory for every value. Back ends compile only a
 * verified_schedule, which only the verifier can make. */
#pragma once

#include "graph/graph.h"

/* Every root value and every scratch area starts at a multiple of this. */
enum { MEMORY_ALIGNMENT = 64 };
enum { MAX_STEP_NODES = 32 };

/* Each back end's buffer starts with this. */
typedef struct {
    size_t size;
} device_buffer;

typedef struct {
    device_buffer *buffer;
    size_t offset, size;
} device_memory;

/* How a back end stores a weight. Any number but LAYOUT_PLAIN is the back end's own. */
enum { LAYOUT_PLAIN = 0 }; /* the file's bytes, one matrix after another */

typedef struct {
    int kind;
    size_t bytes;
} weight_layout;

/* A back end's offer to run neighbouring nodes as one step. It orders the work inside the step;
 * from outside, all the step's reads and writes happen at once. */
typedef struct {
    size_t node_count; /* zero if it cannot run the first node */
    int kernel;        /* the back end's own */
    /* Bit i: the result of the step's node i never reaches memory. It must be a temporary that only
     * this step reads. */
    uint32_t hidden_results;
    size_t scratch_bytes;
    /* An operand of the last node, read by no other node of the step, that the last node's result
     * may lie exactly on top of; or NO_VALUE. */
    value_id overwritable;
} step_offer;

typedef struct {
    size_t first_node;
    step_offer offer;
    bool
        barrier; /* all earlier steps end before this starts; between barriers, steps may overlap */
    device_memory scratch;
} schedule_step;

typedef struct {
    device_memory memory; /* no buffer for a view, a hidden result or an unread weight */
    weight_layout layout; /* for a weight */
} value_home;

typedef struct {
    const graph *graph;
    symbol_sizes bounds; /* no higher than the graph's */
    schedule_step *steps;
    size_t step_count;
    value_home *homes; /* one for each value of the graph */
} schedule;

/* It owns a copy of the steps and homes, and borrows the graph and the buffers. */
typedef struct verified_schedule verified_schedule;

const schedule *verified_contents(const verified_schedule *verified);

/* Some neighbouring steps, as a schedule for the device that runs them: its steps cover only part
 * of the graph, a value that they do not touch has no buffer, and a temporary that they read may
 * have been written beforehand. Temporaries cross between devices by `read` and
 * `write`. NULL if out of memory. */
verified_schedule *verified_part(const verified_schedule *whole, size_t first_step, size_t count);

void verified_free(verified_schedule *verified);
