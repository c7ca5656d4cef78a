/* The calls that CUDA's driver and HIP's runtime have in common. They differ only in name, so one
 * table serves both. Each returns zero or the vendor's error code. */
#pragma once

#include "base/error.h"
#include "os/library.h"

typedef unsigned long long gpu_pointer;
typedef struct gpu_module gpu_module;
typedef struct gpu_function gpu_function;
typedef struct gpu_stream gpu_stream;
typedef struct gpu_graph gpu_graph;
typedef struct gpu_replay gpu_replay; /* an instantiated graph */

/* The numbers on which both vendors agree. */
enum {
    GPU_ERROR_OUT_OF_MEMORY = 2,
    GPU_ERROR_NO_DEVICE = 100,
    GPU_STREAM_NON_BLOCKING = 1,
    GPU_CAPTURE_THREAD_LOCAL = 1,
};

/* X(field, CUDA's name, HIP's name, parameters) */
/* clang-format off */
#define GPU_REQUIRED_CALLS(X) \
    X(memory_info, cuMemGetInfo_v2, hipMemGetInfo, (size_t *available, size_t *total)) \
    X(allocate, cuMemAlloc_v2, hipMalloc, (gpu_pointer *at, size_t size)) \
    X(release, cuMemFree_v2, hipFree, (gpu_pointer at)) \
    X(pin, cuMemHostAlloc, hipHostMalloc, (void **at, size_t size, unsigned flags)) \
    X(unpin, cuMemFreeHost, hipHostFree, (void *at)) \
    X(fill, cuMemsetD8Async, hipMemsetD8Async, \
      (gpu_pointer at, unsigned char byte, size_t size, gpu_stream *stream)) \
    X(upload, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, \
      (gpu_pointer to, const void *from, size_t size, gpu_stream *stream)) \
    X(download, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, \
      (void *to, gpu_pointer from, size_t size, gpu_stream *stream)) \
    X(create_stream, cuStreamCreate, hipStreamCreateWithFlags, \
      (gpu_stream **stream, unsigned flags)) \
    X(destroy_stream, cuStreamDestroy_v2, hipStreamDestroy, (gpu_stream *stream)) \
    X(finish, cuStreamSynchronize, hipStreamSynchronize, (gpu_stream *stream)) \
    X(load_module, cuModuleLoadData, hipModuleLoadData, (gpu_module **module, const void *code)) \
    X(unload_module, cuModuleUnload, hipModuleUnload, (gpu_module *module)) \
    X(find_function, cuModuleGetFunction, hipModuleGetFunction, \
      (gpu_function **function, gpu_module *module, const char *name)) \
    X(launch, cuLaunchKernel, hipModuleLaunchKernel, \
      (gpu_function *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, \
       unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes, \
       gpu_stream *stream, void **parameters, void **extra))

/* If one of these is missing or fails, each kernel is launched on its own. */
#define GPU_GRAPH_CALLS(X) \
    X(begin_capture, cuStreamBeginCapture_v2, hipStreamBeginCapture, \
      (gpu_stream *stream, int mode)) \
    X(end_capture, cuStreamEndCapture, hipStreamEndCapture, \
      (gpu_stream *stream, gpu_graph **graph)) \
    X(instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, \
      (gpu_replay **replay, gpu_graph *graph, unsigned long long flags)) \
    X(destroy_graph, cuGraphDestroy, hipGraphDestroy, (gpu_graph *graph)) \
    X(replay, cuGraphLaunch, hipGraphLaunch, (gpu_replay *replay, gpu_stream *stream)) \
    X(destroy_replay, cuGraphExecDestroy, hipGraphExecDestroy, (gpu_replay *replay))
/* clang-format on */

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarations */
#define GPU_CALL_FIELD(field, cuda, hip, parameters) int(*field) parameters;
    GPU_REQUIRED_CALLS(GPU_CALL_FIELD)
    GPU_GRAPH_CALLS(GPU_CALL_FIELD)
#undef GPU_CALL_FIELD
    bool has_graphs;
} gpu_api;

typedef enum { NAMES_OF_CUDA, NAMES_OF_HIP } gpu_naming;

/* Returns the name of a required call that the library lacks, or NULL. */
const char *gpu_api_find(library *opened, gpu_naming naming, gpu_api *api);
