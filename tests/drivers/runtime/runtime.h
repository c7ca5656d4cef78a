/* What the stand-ins for CUDA and HIP share: the calls of gpu/api.h. Queued work is done as late as
 * the vendors allow, which is when something waits for it. */
#pragma once

#include "backend/gpu/api.h"
#include "drivers/runtime/pretence.h"

/* X(name here, number, CUDA's name, HIP's name) */
#define VENDOR_ERRORS(X)                                                            \
    X(SUCCESS, 0, "CUDA_SUCCESS", "hipSuccess")                                     \
    X(INVALID_VALUE, 1, "CUDA_ERROR_INVALID_VALUE", "hipErrorInvalidValue")         \
    X(OUT_OF_MEMORY, 2, "CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory")          \
    X(NOT_INITIALIZED, 3, "CUDA_ERROR_NOT_INITIALIZED", "hipErrorNotInitialized")   \
    X(NO_DEVICE, 100, "CUDA_ERROR_NO_DEVICE", "hipErrorNoDevice")                   \
    X(INVALID_DEVICE, 101, "CUDA_ERROR_INVALID_DEVICE", "hipErrorInvalidDevice")    \
    X(INVALID_IMAGE, 200, "CUDA_ERROR_INVALID_IMAGE", "hipErrorInvalidImage")       \
    X(INVALID_CONTEXT, 201, "CUDA_ERROR_INVALID_CONTEXT", "hipErrorInvalidContext") \
    X(NO_BINARY, 209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "hipErrorNoBinaryForGpu")     \
    X(INVALID_CODE, 218, "CUDA_ERROR_INVALID_PTX", "hipErrorInvalidKernelFile")     \
    X(INVALID_HANDLE, 400, "CUDA_ERROR_INVALID_HANDLE", "hipErrorInvalidHandle")    \
    X(ILLEGAL_STATE, 401, "CUDA_ERROR_ILLEGAL_STATE", "hipErrorIllegalState")       \
    X(NOT_FOUND, 500, "CUDA_ERROR_NOT_FOUND", "hipErrorNotFound")                   \
    X(ILLEGAL_ADDRESS, 700, "CUDA_ERROR_ILLEGAL_ADDRESS", "hipErrorIllegalAddress") \
    X(LAUNCH_FAILED, 719, "CUDA_ERROR_LAUNCH_FAILED", "hipErrorLaunchFailure")      \
    X(NOT_SUPPORTED, 801, "CUDA_ERROR_NOT_SUPPORTED", "hipErrorNotSupported")       \
    X(CAPTURE_UNSUPPORTED, 900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",            \
      "hipErrorStreamCaptureUnsupported")                                           \
    X(CAPTURE_INVALIDATED, 901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",            \
      "hipErrorStreamCaptureInvalidated")                                           \
    X(CAPTURE_WRONG_THREAD, 908, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD",          \
      "hipErrorStreamCaptureWrongThread")                                           \
    X(UNKNOWN_ERROR, 999, "CUDA_ERROR_UNKNOWN", "hipErrorUnknown")

#define ERROR_NUMBER(name, number, cuda, hip) name = (number),
enum { VENDOR_ERRORS(ERROR_NUMBER) };
#undef ERROR_NUMBER

typedef struct {
    const pretended_gpu *described;
    machine_memory memory;
    uint64_t total_bytes, mapped_bytes; /* the second are the host's, and count in memory.used */
    uint32_t wave_lanes;
    int sticky_error;
} runtime_device;

/* What a module holds. */
typedef struct {
    char function[64];
    machine_tier tier;
    uint32_t constants[MACHINE_CONSTANTS];
    bool is_dropped;                /* it loads, but its function is not found */
    bool waits;                     /* for earlier kernels, so that it may overlap them */
    bool lacks_dot, lacks_matrices; /* the chip does, of the kind in this code */
    bool miscomputes;
    machine_phase phases[MACHINE_PHASES];
} module_code;

/* cuda.c and hip.c each define this. */
extern const struct runtime_vendor {
    uint32_t max_shared_bytes;
    bool counts_threads; /* a grid's limit is 2^32 threads on each axis, not a count of blocks */
    unsigned pin_flags;
    int fault_errors[MACHINE_BROKEN_RULE + 1];
    int (*current_device)(runtime_device **device);
    int (*read_code)(const runtime_device *device, const void *image, module_code *code);
} vendor;

#define DECLARE_CALL(field, cuda, hip, parameters) int runtime_##field parameters;
GPU_REQUIRED_CALLS(DECLARE_CALL)
GPU_GRAPH_CALLS(DECLARE_CALL)
#undef DECLARE_CALL

/* runtime_launch of a kernel that may start before the last one ends. */
int runtime_launch_early(gpu_function *function, const unsigned *blocks, const unsigned *threads,
                         unsigned shared_bytes, gpu_stream *stream, void **parameters,
                         void **extra);

/* And of one whose blocks all run at once. */
int runtime_launch_together(gpu_function *function, unsigned blocks_x, unsigned threads_x,
                            unsigned shared_bytes, gpu_stream *stream, void **parameters);

int runtime_allow_shared(gpu_function *function, uint32_t bytes);

/* The device's address for memory that was pinned as mapped. */
int runtime_map_host(gpu_pointer *at, void *host, unsigned flags);

/* For the vendors' own calls */

/* Holds the library's one lock until the end of the block. */
#define LOCKED __attribute__((cleanup(runtime_unlock), unused)) int locked = runtime_lock()
int runtime_lock(void);
void runtime_unlock(const int *locked);

#define RETURN_IF_ERROR(call)      \
    do {                           \
        int error_ = (call);       \
        if (error_) return error_; \
    } while (0)

/* Starts a call on the current device. */
int runtime_enter(const char *call, runtime_device **device);

/* Prints why a call is wrong, and returns `error`. */
__attribute__((format(printf, 2, 3))) int refuse(int error, const char *format, ...);

void runtime_set_up(runtime_device *device, const pretended_gpu *described);

/* Frees all that the device holds, and clears its error. */
void runtime_reset(runtime_device *device);

/* With spaces for the description's underscores. */
void runtime_name(const runtime_device *device, const char *usual, char *name, size_t capacity);

/* Reads "NAME VARIANT CONSTANTS..." up to the end of the line. */
bool read_kernel_line(const char *line, module_code *code, char variant[32]);
