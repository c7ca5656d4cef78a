/* A GPU behind CUDA or HIP. A vendor's back end finds devices and makes code; the rest of the
 * contract is here, and the same for both. */
#pragma once

#include "backend/backend.h"
#include "backend/gpu/api.h"
#include "backend/gpu/kernel_key.h"
#include "base/strbuf.h"

#define REMEDY_GPU_DRIVER "update or reinstall the GPU's driver, or use --device cpu"

typedef struct gpu_device gpu_device;

/* All that the choice of kernels and grids depends on. */
typedef struct {
    int tier;               /* TIER_PLAIN, TIER_DOT or TIER_MATRIX */
    size_t processors;      /* multiprocessors, or compute units */
    size_t tiled_head_size; /* the largest that attend_tiles.cu holds in registers; zero for none */
    bool has_waves_of_64;   /* so no block may have more than WAVE64_THREADS */
    bool has_mma, has_wgmma; /* NVIDIA's matrix instructions, of a warp and of a warpgroup */
    bool has_tasks;          /* its matvecs are those of tasks.h */
    bool never_tiles_attention;
    bool overlaps; /* a short kernel starts, and can prefetch, while the last one ends */
    /* Whether a kernel can be a phase of the persistent one; NULL if there is none. */
    bool (*has_phase)(gpu_kernel_id id);
    bool lists_phases; /* so no block should have more than PHASE_THREADS */
} gpu_traits;

/* A growing set of keys. Start from {0}, and free `keys`. */
typedef struct {
    gpu_kernel_key *keys;
    size_t count, capacity;
} gpu_key_set;

typedef struct {
    gpu_function *function;
    uint32_t blocks[3], threads, shared_bytes;
    gpu_arguments arguments; /* a kernel's one parameter is the member that it declares */
    size_t argument_bytes;
    bool is_short;       /* so that the wait between kernels matters */
    bool is_cooperative; /* all its blocks run at once, or the launch fails */
} gpu_launch;

/* Calls that return an int return zero or the vendor's error code. */
typedef struct {
    const char *name; /* "CUDA" */

    /* Makes the device the calling thread's current one. */
    int (*enter)(gpu_device *gpu);

    /* The vendor's name for a code; never NULL. */
    const char *(*error_name)(gpu_device *gpu, int code);

    /* Appends to codes[i] what load_module takes for keys[i]. */
    keel_status (*make_code)(gpu_device *gpu, const gpu_kernel_key *keys, size_t count,
                             strbuf *codes, keel_error *err);

    /* Each of these may be NULL; otherwise it stands in for the table's call. */
    int (*allocate)(gpu_device *gpu, size_t size, gpu_pointer *at);
    int (*release)(gpu_device *gpu, gpu_pointer at);
    int (*launch)(gpu_device *gpu, const gpu_launch *launch);

    /* Lets a function have more than MAX_SHARED_BYTES. Only NVIDIA's kernels need it. */
    int (*allow_shared)(gpu_device *gpu, gpu_function *function, uint32_t bytes);

    /* For a vendor with a persistent kernel. The first appends its code, with these phases. The
     * second gives it a block for each processor, or none if those could not all run at once
     * or it spills registers. */
    void (*make_persistent)(gpu_device *gpu, const gpu_key_set *kinds, strbuf *code);
    int (*size_grid)(gpu_device *gpu, gpu_launch *launch);
} gpu_vendor;

typedef struct {
    gpu_kernel_key key;
    gpu_key_set kinds; /* of a persistent kernel's phases */
    gpu_module *module;
    gpu_function *function;
} gpu_kernel;

/* Outputs that come to the host with the wait for their program, so that reading needs no other. */
enum { MAX_EARLY_OUTPUTS = 4 };

typedef struct {
    gpu_pointer at;
    size_t size;
    const uint8_t *copy; /* in the staging memory, until that is next used; or NULL */
} early_output;

/* A vendor's device starts with this, and fills in the first four members. */
struct gpu_device {
    device base;
    const gpu_vendor *vendor;
    gpu_api api;
    gpu_traits traits;

    gpu_stream *stream;
    uint8_t *staging; /* pinned; every transfer passes through it */
    size_t staging_used;
    /* While a program runs, weights load through a stream and staging memory of their own. */
    bool is_running;
    gpu_stream *spare_stream;
    uint8_t *spare_staging;
    /* A word that a kernel sets if it meets an index out of range; then MAX_TICKETS counters, which
     * are zero between launches. */
    gpu_pointer fault;
    gpu_pointer lattices;                    /* their tables; zero until a program needs one */
    early_output outputs[MAX_EARLY_OUTPUTS]; /* of the last program that was submitted */
    gpu_kernel *kernels;
    size_t kernel_count, kernel_capacity;
    keel_error loss; /* once its status is set, every call fails with it */
};

/* Makes the stream and the staging memory, and updates free_bytes and total_bytes. gpu_stop follows
 * whether or not this succeeds, and frees all but the device itself. */
keel_status gpu_start(gpu_device *gpu, keel_error *err);
void gpu_stop(gpu_device *gpu);

/* Makes the stream and the staging memory, where they are NULL. */
keel_status gpu_open_stream(gpu_device *gpu, keel_error *err);

/* KEEL_OK for a code of zero; otherwise an error that reads "CUDA cannot ACTION (NAME)". */
keel_status gpu_check(gpu_device *gpu, int code, const char *action, keel_error *err);

/* Through the table's call. */
int gpu_launch_plainly(gpu_device *gpu, const gpu_launch *launch);

/* Fails if the device is lost. */
keel_status gpu_enter(gpu_device *gpu, keel_error *err);

weight_layout gpu_query_weight(device *dev, const graph_value *weight, weight_usage usage);
step_offer gpu_query_step(device *dev, const graph *g, const weight_layout *layouts,
                          const symbol_sizes *bounds, size_t first_node, size_t node_limit);
keel_status gpu_allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err);
void gpu_release(device *dev, device_buffer *buffer);
keel_status gpu_load_weight(device *dev, const weight_source *source, weight_layout layout,
                            device_memory to, keel_error *err);
keel_status gpu_write(device *dev, const void *from, device_memory to, keel_error *err);
keel_status gpu_read(device *dev, device_memory from, void *to, keel_error *err);
keel_status gpu_compile(device *dev, const verified_schedule *verified, device_program **program,
                        keel_error *err);
void gpu_drop(device *dev, device_program *program);
keel_status gpu_submit(device *dev, device_program *program, const symbol_sizes *sizes,
                       keel_error *err);
keel_status gpu_wait(device *dev, keel_error *err);

#define GPU_FEATURES                                                                               \
    (FEATURE(REPEATED_ROW) | FEATURE(GROUPED_NORM) | FEATURE(ROPE_HALVES) |                        \
     FEATURE(PARTIAL_ROPE) | FEATURE(F16_STATE) | FEATURE(Q8_0_STATE) | FEATURE(GROUPED_QUERIES) | \
     FEATURE(UNEQUAL_HEAD_SIZES) | FEATURE(CAPPED_SCORES) | FEATURE(BIDIRECTIONAL) |               \
     FEATURE(WINDOW) | FEATURE(EXPERT_INPUTS) | FEATURE(DILATION) | FEATURE(TRANSPOSED_CONV) |     \
     FEATURE(VALUE_PER_HEAD) | FEATURE(SEVERAL_IDS) | FEATURE(POSITION_AXES) |                     \
     FEATURE(EXPERT_GROUPS) | FEATURE(MANY_CHOICES) | FEATURE(WIDE_KEYS) |                         \
     FEATURE(LATENT_VALUES) | FEATURE(SINKS) | FEATURE(CHOSEN_BLOCKS) | FEATURE(SPANS) |           \
     FEATURE(Q4_0_STATE) | FEATURE(Q4_1_STATE))

/* For a vendor's `backend` initializer. */
#define GPU_BACKEND_CALLS                                                                         \
    .query_weight = gpu_query_weight, .query_step = gpu_query_step, .allocate = gpu_allocate,     \
    .release = gpu_release, .load_weight = gpu_load_weight, .write = gpu_write, .read = gpu_read, \
    .compile = gpu_compile, .drop = gpu_drop, .submit = gpu_submit, .wait = gpu_wait,             \
    .features = GPU_FEATURES

/* Its index, or the count if the set lacks it. */
size_t gpu_find_key(const gpu_key_set *set, const gpu_kernel_key *key);
keel_status gpu_add_key(gpu_key_set *set, const gpu_kernel_key *key, keel_error *err);

/* Adds the kernels that a GPU with these traits would load to run a graph at these bounds. It needs
 * no device. With lists_phases, it adds only those that can be phases. */
keel_status gpu_kernels_for(const gpu_traits *traits, const graph *g, const symbol_sizes *bounds,
                            gpu_key_set *set, keel_error *err);
