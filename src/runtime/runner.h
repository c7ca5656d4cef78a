/* Places, loads and runs a network that needs none of the engine's paging, such as a VAE.
 *
 *     runner_create; build on `run->net`; runner_finish; runner_place    cheap: no weight is read
 *     runner_load; (runner_begin, _write, _run, _read)...; runner_unload
 *
 * Inputs and outputs are contiguous on the host, so patches of two frames are rows twice as wide.
 * Rows are repeated, reordered and picked by OP_GATHER. Work that is done only once, such as
 * storing the keys for cross attention, has a symbol of its own, which later runs set to zero. */
#pragma once

#include "nn/layers.h"
#include "runtime/placer.h"

/* All but `net` and `offer` is the runner's own. */
typedef struct {
    network net;
    weights_offer offer;
    plan_options plan;

    device_set devices; /* its CPU is NULL until it is placed */
    offload share;
    memory_needs needs[MAX_PLACES];

    placed_network on;
    state_set *states;
    executable *exe; /* NULL unless it is loaded */
    symbol_sizes sizes;
} runner;

keel_status runner_create(const gguf_file *file, const char *title, runner **run, keel_error *err);
void runner_free(runner *run); /* NULL does nothing */

/* Ends the building, and reports its first error. */
keel_status runner_finish(runner *run, keel_error *err);

/* Placing */

/* The memory for networks that are loaded at the same time. It borrows the devices. */
typedef struct {
    const device_set *devices;
    size_t gpu_layers; /* as offload_options.layers, for each network */
    bool require_gpu;
    uint64_t available[MAX_PLACES], taken[MAX_PLACES]; /* the CPU is place HOST; GPUs follow it */
} memory_room;

/* All that the devices had free when they were opened, less a margin. */
memory_room memory_room_of(const device_set *devices, const offload_options *asked);

/* Puts the network on the first GPU that holds it; or else as many of its last layers as fit on the
 * roomiest, and the rest on the CPU. Its memory is added to `taken`. One that fits nowhere is
 * KEEL_ERROR_MEMORY, with the figures. It takes no memory of a device. */
keel_status runner_place(runner *run, memory_room *room, keel_error *err);

/* Running */

/* Inputs and states start as zero. An unloaded network may be loaded again. */
keel_status runner_load(runner *run, progress_handler progress, keel_error *err);
void runner_unload(runner *run);

/* Sets the sizes for the calls below. Inputs last from run to run. */
keel_status runner_begin(runner *run, symbol_sizes sizes, keel_error *err);

/* Writes all the rows that the input has at those sizes. */
keel_status runner_write(runner *run, value_id input, const void *from, keel_error *err);
keel_status runner_run(runner *run, keel_error *err);

/* Reads rows of an output. A NaN or an infinity among them is KEEL_ERROR_NUMERIC. */
keel_status runner_read(runner *run, value_id output, size_t first_row, size_t rows, void *to,
                        keel_error *err);

/* The rows of a value at the sizes last set, and at first at the bounds. */
size_t runner_rows(const runner *run, value_id value);

/* Neighbouring rows: positions `first` onward of a sequence, which then ends. */
typedef struct {
    size_t sequence, first, count;
} token_run;

/* Writes the inputs of a layout_create, after runner_begin, from runs that cover the rows in order.
 * A sequence with no run gets a length of zero. For keys that an earlier run stored, give
 * {sequence, length, 0}, or do not write the layout again. */
keel_status runner_write_layout(runner *run, const token_layout *layout, const token_run *runs,
                                size_t count, keel_error *err);
