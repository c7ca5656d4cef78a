/* One network of a music model: its graph, its weights, and running it.
 *
 *     network_create; build; network_finish; network_place    cheap: no weight is read
 *     network_load; (network_begin, _write, _run, _read)...; network_unload
 *
 * Build with graph/builder.h on `net->b`, and with music/layers.h. As in the builder, the first
 * error is sticky, and network_finish reports it. Raise `net->b.layer` before each layer.
 *
 * Inputs and outputs are contiguous on the host, so patches of two frames are rows twice as wide.
 * Rows are repeated, reordered and picked by OP_GATHER. Work that is done only once, such as
 * storing the keys for cross attention, has a symbol of its own, which later runs set to zero. */
#pragma once

#include "graph/builder.h"
#include "music/tensors.h"
#include "plan/placement.h"
#include "runtime/options.h"

typedef struct {
    char text[160];
} tensor_name;

typedef struct {
    builder b;
    const gguf_file *file; /* outlives the network */
    const char *title;     /* for messages: "the VAE" */
    tensor_name scope;     /* starts the name of every tensor */
    struct network_parts *parts;
} network;

keel_status network_create(const gguf_file *file, const char *title, network **net,
                           keel_error *err);
void network_free(network *net); /* NULL does nothing */

/* Building. Names follow the scope. */

void network_scope(network *net, const char *format, ...) PRINTF_LIKE(2, 3);
tensor_name network_name(const network *net, const char *name); /* with the scope */
tensor_name name_with(const char *stem, const char *suffix);

static inline bool network_failed(const network *net) {
    return net->b.error.status != KEEL_OK;
}

bool network_has(const network *net, const char *name);

/* A side of a tensor, counted from the innermost: a matrix has columns 0 and rows 1. It is 1 after
 * any failure. */
size_t network_side(network *net, const char *name, int side);

/* A matrix in the file's own type, for products and OP_GATHER; or only some rows of it. Taking the
 * same rows again gives the same value. */
value_id network_matrix(network *net, const char *name, size_t rows, size_t cols);
value_id network_matrix_rows(network *net, const char *name, size_t rows, size_t cols, size_t first,
                             size_t count);

/* A tensor of any type as F32 [1, count]. */
value_id network_vector(network *net, const char *name, size_t count);

/* F32 [rows, cols], copied now. NULL gives zeros. */
value_id network_constant(network *net, const char *name, const float *data, size_t rows,
                          size_t cols);

/* F32 [rows, cols] that is worked out at each load, into zeros. `recipe` is copied now. */
typedef keel_status weight_maker(const gguf_file *file, const void *recipe, float *weights,
                                 keel_error *err);
value_id network_computed(network *net, const char *name, size_t rows, size_t cols,
                          weight_maker *make, const void *recipe, size_t recipe_bytes);

keel_status network_finish(network *net, keel_error *err);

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
keel_status network_place(network *net, memory_room *room, keel_error *err);

/* Running */

/* Inputs and states start as zero. An unloaded network may be loaded again. */
keel_status network_load(network *net, progress_handler progress, keel_error *err);
void network_unload(network *net);

/* Sets the sizes for the calls below. Inputs last from run to run. */
keel_status network_begin(network *net, symbol_sizes sizes, keel_error *err);

/* Writes all the rows that the input has at those sizes. */
keel_status network_write(network *net, value_id input, const void *from, keel_error *err);
keel_status network_run(network *net, keel_error *err);

/* Reads rows of an output. A NaN or an infinity among them is KEEL_ERROR_NUMERIC. */
keel_status network_read(network *net, value_id output, size_t first_row, size_t rows, void *to,
                         keel_error *err);

/* Of a value of the graph. The rows are those at the sizes last set, and at first at the bounds. */
size_t network_rows(const network *net, value_id value);
size_t network_cols(const network *net, value_id value); /* 1 after a failure to build */
