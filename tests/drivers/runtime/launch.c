/* The limits on a launch. */
#include <string.h>

#include "drivers/runtime/objects.h"

/* The marks in `extra`. Its end is 0 for CUDA and 3 for HIP. */
enum { BUFFER_POINTER = 1, BUFFER_SIZE = 2 };

typedef enum { PLAIN, EARLY, COOPERATIVE } launch_kind;

static int check_shape(const gpu_module *module, const unsigned *blocks, const unsigned *threads,
                       unsigned shared_bytes) {
    const machine_kernel *kernel = module->kernel;
    for (int axis = 0; axis < 3; axis++) {
        uint64_t limit = axis == 0 ? INT32_MAX : UINT16_MAX;
        if (!blocks[axis] || blocks[axis] > limit ||
            (vendor.counts_threads && (uint64_t)blocks[axis] * threads[axis] > UINT32_MAX))
            return refuse(INVALID_VALUE, "%s has a grid of %u,%u,%u", kernel->name, blocks[0],
                          blocks[1], blocks[2]);
    }
    if (!threads[0] || threads[0] % MACHINE_LANES || threads[0] > kernel->max_threads ||
        threads[0] > MACHINE_MAX_THREADS || threads[1] != 1 || threads[2] != 1)
        return refuse(INVALID_VALUE, "%s has blocks of %u,%u,%u, and takes whole warps up to %u",
                      kernel->name, threads[0], threads[1], threads[2], kernel->max_threads);
    if (shared_bytes > vendor.max_shared_bytes && shared_bytes > module->allowed_shared_bytes)
        return refuse(INVALID_VALUE, "%s asks for %u bytes of shared memory", kernel->name,
                      shared_bytes);
    return SUCCESS;
}

/* NULL unless exactly one of the two gives them all. */
static const void *find_arguments(size_t size, void **parameters, void **extra) {
    if (!extra) return parameters ? parameters[0] : NULL;
    const void *buffer = NULL;
    size_t given = 0;
    for (; (uintptr_t)*extra == BUFFER_POINTER || (uintptr_t)*extra == BUFFER_SIZE; extra += 2) {
        if ((uintptr_t)*extra == BUFFER_POINTER) buffer = extra[1];
        if ((uintptr_t)*extra == BUFFER_SIZE) given = *(const size_t *)extra[1];
    }
    return !parameters && given == size ? buffer : NULL;
}

static int launch(gpu_function *function, const unsigned *blocks, const unsigned *threads,
                  unsigned shared_bytes, gpu_stream *stream, void **parameters, void **extra,
                  launch_kind kind) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("launch", &device));
    RETURN_IF_ERROR(check_handle(function, MODULE, device));
    const gpu_module *module = (const gpu_module *)function;
    const machine_kernel *kernel = module->kernel;
    RETURN_IF_ERROR(check_shape(module, blocks, threads, shared_bytes));
    const void *arguments = find_arguments(kernel->argument_bytes, parameters, extra);
    if (!arguments || kernel->argument_bytes > MAX_ARGUMENT_BYTES)
        return refuse(INVALID_VALUE, "%s is not given its %zu bytes of arguments", kernel->name,
                      kernel->argument_bytes);
    if (kind == EARLY && !module->code.waits)
        return refuse(INVALID_VALUE, "%s may start early, but its code does not wait",
                      kernel->name);
    command added = {.kind = LAUNCH,
                     .module = module,
                     .blocks = {blocks[0], blocks[1], blocks[2]},
                     .threads = threads[0],
                     .shared_bytes = shared_bytes,
                     .is_cooperative = kind == COOPERATIVE};
    memcpy(added.arguments, arguments, kernel->argument_bytes);
    return enqueue(device, stream, &added);
}

int runtime_launch(gpu_function *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned shared_bytes, gpu_stream *stream, void **parameters, void **extra) {
    const unsigned blocks[] = {blocks_x, blocks_y, blocks_z};
    const unsigned threads[] = {threads_x, threads_y, threads_z};
    return launch(function, blocks, threads, shared_bytes, stream, parameters, extra, PLAIN);
}

int runtime_launch_early(gpu_function *function, const unsigned *blocks, const unsigned *threads,
                         unsigned shared_bytes, gpu_stream *stream, void **parameters,
                         void **extra) {
    return launch(function, blocks, threads, shared_bytes, stream, parameters, extra, EARLY);
}

int runtime_launch_together(gpu_function *function, unsigned blocks_x, unsigned threads_x,
                            unsigned shared_bytes, gpu_stream *stream, void **parameters) {
    return launch(function, (unsigned[]){blocks_x, 1, 1}, (unsigned[]){threads_x, 1, 1},
                  shared_bytes, stream, parameters, NULL, COOPERATIVE);
}

int runtime_allow_shared(gpu_function *function, uint32_t bytes) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("allow_shared", &device));
    RETURN_IF_ERROR(check_handle(function, MODULE, device));
    if (bytes > MACHINE_SHARED_BYTES)
        return refuse(INVALID_VALUE, "no chip has %u bytes of shared memory", bytes);
    ((gpu_module *)function)->allowed_shared_bytes = bytes;
    return SUCCESS;
}
