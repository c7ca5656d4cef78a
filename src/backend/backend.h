/* The contract between keel and a back end. A device takes calls from one thread at a time. */
#pragma once

#include "backend/schedule.h"
#include "base/error.h"
#include "base/log.h"
#include "base/strbuf.h"
#include "graph/features.h"

typedef struct backend backend;

typedef enum { DEVICE_CPU, DEVICE_DISCRETE, DEVICE_INTEGRATED, DEVICE_SOFTWARE } device_kind;

/* A vendor's library that a back end opens at run time. */
typedef struct {
    char name[64]; /* "radeon_icd.x86_64" */
    /* Its path; or the name that was looked for, if the file is missing. */
    char library[512];
    char manifest[512]; /* the file that names it, or empty */
    /* Variables may give a back end two ways to start its driver. Where the first fails, the probe
     * tries the second. */
    bool has_second_way, takes_second_way;
} driver_info;

/* Of several drivers that reach one card, the earliest here is tried first. */
typedef enum {
    DRIVER_USUAL,
    DRIVER_ALTERNATIVE, /* such as AMDVLK, beside RADV */
    DRIVER_LAYERED,     /* it translates to another API, as ZLUDA and dozen do */
} driver_standing;

/* A helper program is started with this as its only argument. */
#define PROBE_ARGUMENT "--probe-child"

enum { MAX_VARIANTS = 6, VARIANT_NAME_SIZE = 24 };

/* Apart from `backend` this is plain data, so another process of the same build can supply it. */
typedef struct {
    const backend *backend;
    int index; /* among its driver's devices */
    /* As --device takes it: "cpu", "vulkan0". A back end numbers each driver's devices from zero;
     * the registry may renumber them before opening one. */
    char name[32];
    char
        description[160]; /* "AMD EPYC"; once open, with how it runs: "AMD EPYC, avx2, 2 threads" */
    device_kind kind;
    uint64_t free_bytes;

    /* The rest is zero for a back end without drivers. */
    uint64_t total_bytes;
    /* Of an integrated GPU's free bytes: those that the firmware has set aside for it, which the
     * host cannot use. They are taken first. */
    uint64_t dedicated_bytes;
    uint64_t wrong_ops; /* bit 1 << op for each op_kind whose kernels failed the probe */
    driver_standing standing;
    driver_info driver;
    char driver_version[96]; /* "radv, Mesa 22.3.6" */
    /* Two devices are one card if either of these is equal and not empty. */
    char uuid[33];        /* 32 hex digits in lower case */
    char pci_address[16]; /* "0000:03:00.0" */
    char note[320];       /* on a variable that steers its driver, with the remedy; or empty */
    bool note_is_warning;
    bool uses_graphs;         /* it records a step's launches once, and replays them */
    bool first_may_be_slower; /* of the variants, than the second; so the probe times both */
    bool first_is_persistent; /* it differs from the second only in how it launches short steps */
    /* The sets of kernels that it can run, from fastest to plainest. */
    char variants[MAX_VARIANTS][VARIANT_NAME_SIZE];
    int variant_count;
    char absent_variants[64]; /* those that it could run, but this build lacks: "a, b" */
} device_info;

/* How much of the host's memory a GPU takes to hold so many bytes. */
static inline uint64_t taken_from_host(const device_info *gpu, uint64_t bytes) {
    return gpu->kind == DEVICE_DISCRETE ? 0 : bytes - MIN(bytes, gpu->dedicated_bytes);
}

typedef struct {
    int threads;                 /* zero for the default */
    const char *instruction_cap; /* the highest CPU tier; NULL for $KEEL_CPU, or else the best */
    const char *variant;         /* one of the device's variants; NULL for the first */
    const char *cache_folder;    /* for compiled kernels, made when needed; NULL for none */
    const char *helper;          /* the program in which a compiler runs; NULL for this one */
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
    /* One address for each matrix. Except on the CPU, a matrix of a stack that is loaded again may
     * have NULL, and then stays as it is. */
    const void *const *data;
    bool in_file_map; /* so its pages may be dropped once copied */
} weight_source;

typedef struct {
    uint32_t ops;     /* bit 1 << op for each op_kind that takes it as its first operand */
    bool other_uses;  /* it is a later operand of some node */
    bool is_sparse;   /* it is a stack of experts, of which a token takes some */
    bool prefer_file; /* memory is short: read it in place if possible, even if that is slower */
    uint64_t room;    /* with that, the bytes that its most used experts may still take */
} weight_usage;

/* A request for the code that a device would load, made with no device. */
typedef struct {
    const char *target;  /* one that the back end lists, maybe with features: "gfx90a:xnack-" */
    const char *variant; /* NULL for the target's fastest */
    const graph *graph;
    const symbol_sizes *plans; /* the bounds at which the graph is planned */
    size_t plan_count;
    const char *helper; /* as in device_options */
    progress_handler progress;
    /* These get each piece of code's file name. Only the wanted ones are made. */
    bool (*wants)(void *user, const char *name);
    keel_status (*take)(void *user, const char *name, slice code, keel_error *err);
    void *user;
} kernel_order;

struct backend {
    const char *name;

    /* The planner asks it about no node that needs any other. Name each one, so that a new feature
     * is missing until the kernels have it. */
    feature_set features;

    /* Both are NULL for a back end without drivers. Listing loads no library, and a machine with no
     * driver is no error. The variables, ending in NULL, are those that change what a driver does;
     * each is a name or the start of names: "VK_". */
    keel_status (*list_drivers)(driver_info *found, size_t capacity, size_t *count,
                                keel_error *err);
    const char *const *variable_prefixes;
    /* Its drivers are different makers' work, so the probe times all that reach one card.
     * Otherwise they are versions of one, and the first that passes is used. */
    bool has_rival_drivers;

    /* These two load the one driver that they are given, which is NULL for a back end without
     * drivers. A sound driver that has none of its hardware here has no devices, which is no error.
     * A device that lacks what keel needs is listed, and opening it says what that is. Once open,
     * free_bytes is up to date. */
    keel_status (*enumerate)(const driver_info *driver, device_info *found, size_t capacity,
                             size_t *count, keel_error *err);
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

    /* Both are NULL unless it makes code for named chips. The first appends their names, with a
     * space before each if `names` is not empty. */
    void (*list_targets)(strbuf *names);
    keel_status (*make_kernels)(const kernel_order *order, keel_error *err);
};
