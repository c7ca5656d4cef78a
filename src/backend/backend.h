/* The contract between keel and a back end. A device takes calls from one thread at a time. */
#pragma once

#include "backend/schedule.h"
#include "base/error.h"

typedef struct backend backend;

typedef enum { DEVICE_CPU, DEVICE_DISCRETE, DEVICE_INTEGRATED, DEVICE_SOFTWARE } device_kind;

typedef struct {
    const backend *backend;
    int index;     /* among the back end's devices */
    char name[32]; /* as --device takes it: "cpu" */
    char
        description[160]; /* "AMD EPYC"; once open, with how it runs: "AMD EPYC, avx2, 2 threads" */
    device_kind kind;
    uint64_t free_bytes;
} device_info;

typedef struct {
    int threads;                 /* zero for the default */
    const char *instruction_cap; /* the highest CPU tier; NULL for $KEEL_CPU, or else the best */
} device_options;

/* Each back end's device starts with this. */
typedef struct {
    device_info info;
    int threads; /* zero where that has no meaning */
} device;

typedef struct device_program device_program;

/* A weight's bytes, as a file stores them. The bytes outlive the device memory that they are loaded
 * into, since a back end may read them in place. */
typedef struct {
    const char *name;
    tensor_type type;
    size_t matrices, rows, cols;
    const void *const *data; /* one address for each matrix */
    bool in_file_map;        /* so its pages may be dropped once copied */
} weight_source;

typedef struct {
    uint32_t ops;     /* bit 1 << op for each op_kind that takes it as its first operand */
    bool other_uses;  /* it is a later operand of some node */
    bool prefer_file; /* memory is short: read it in place if possible, even if that is slower */
} weight_usage;

struct backend {
    const char *name;

    keel_status (*enumerate)(device_info *found, size_t capacity, size_t *count, keel_error *err);
    keel_status (*open)(const device_info *info, const device_options *options, device **opened,
                        keel_error *err);
    void (*close)(device *dev);

    /* Neither query allocates or fails. `layouts` has an entry for each value, set for weights.
     * An offer covers at most `node_limit` nodes, which is 1 to MAX_STEP_NODES. */
    weight_layout (*query_weight)(device *dev, const graph_value *weight, weight_usage usage);
    step_offer (*query_step)(device *dev, const graph *g, const weight_layout *layouts,
                             const symbol_sizes *bounds, size_t first_node, size_t node_limit);

    /* A new buffer holds zeros. */
    keel_status (*allocate)(device *dev, size_t size, device_buffer **buffer, keel_error *err);
    void (*release)(device *dev, device_buffer *buffer);

    /* A NaN or an infinity met on the way is KEEL_ERROR_NUMERIC, with the weight's name. */
    keel_status (*load_weight)(device *dev, const weight_source *source, weight_layout layout,
                               device_memory to, keel_error *err);
    keel_status (*write)(device *dev, const void *from, device_memory to, keel_error *err);
    keel_status (*read)(device *dev, device_memory from, void *to, keel_error *err);

    /* The schedule outlives the program. */
    keel_status (*compile)(device *dev, const verified_schedule *verified, device_program **program,
                           keel_error *err);
    void (*drop)(device *dev, device_program *program);

    /* Neither allocates nor compiles. `sizes` is within the schedule's bounds. An id, slot,
     * sequence or page that is out of range touches no memory, and is KEEL_ERROR_ARGUMENT from one
     * of these two. A NaN that a result depends on reaches that result. */
    keel_status (*submit)(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err);
    keel_status (*wait)(device *dev, keel_error *err);
};
