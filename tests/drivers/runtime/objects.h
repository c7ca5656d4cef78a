/* The objects behind the runtime's handles. None is ever freed, so a stale handle is recognized. */
#pragma once

#include <pthread.h>

#include "drivers/runtime/runtime.h"

typedef enum { DESTROYED, STREAM = 0x57ea, MODULE, GRAPH, REPLAY, PINNED } object_kind;

typedef struct runtime_object {
    object_kind kind;
    runtime_device *device;
    struct runtime_object *next;
} runtime_object;

/* A module's one function has the same handle. */
struct gpu_module {
    runtime_object object;
    module_code code;
    const machine_kernel *kernel;
    uint32_t allowed_shared_bytes; /* if more than the vendor's usual limit */
};

typedef struct {
    runtime_object object;
    uint8_t *bytes;
    size_t size;
    machine_region *mapped; /* which holds the bytes, if the device can reach them */
} pinned_memory;

enum { MAX_ARGUMENT_BYTES = 1024 };

typedef struct {
    enum { FILL, UPLOAD, DOWNLOAD, LAUNCH } kind;
    gpu_pointer at;
    size_t size;
    void *host;
    uint8_t byte;

    const gpu_module *module;
    uint32_t blocks[3], threads, shared_bytes;
    bool is_cooperative;
    _Alignas(16) uint8_t arguments[MAX_ARGUMENT_BYTES];
} command;

typedef struct {
    runtime_object object;
    command *commands;
    size_t count, capacity;
    size_t replays;
} command_list;

struct gpu_stream {
    command_list queue;
    command_list *capture; /* NULL unless it is capturing */
    pthread_t capturer;
    bool capture_is_relaxed, capture_is_invalid;
};

extern runtime_object *all_objects;

/* `size` bytes of zeros that start with a runtime_object. */
void *make_object(object_kind kind, runtime_device *device, size_t size);
void destroy_object(runtime_object *object);
int check_handle(const void *handle, object_kind kind, const runtime_device *device);

/* For a call that waits for the whole device, which no thread may make while it captures. */
int finish_device(runtime_device *device, const char *call);
int forbid_in_capture(const char *call);

int enqueue(runtime_device *device, gpu_stream *stream, const command *added);
