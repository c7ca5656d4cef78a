/* Streams, their commands, and graphs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "drivers/runtime/objects.h"

enum { CAPTURE_RELAXED = 2 };

static void append(command_list *list, const command *added) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        command *more = realloc(list->commands, list->capacity * sizeof *more);
        if (!more) abort();
        list->commands = more;
    }
    list->commands[list->count++] = *added;
}

static void append_all(command_list *list, const command_list *added) {
    for (size_t i = 0; i < added->count; i++) append(list, &added->commands[i]);
}

static void count(const char *what, uint64_t bytes) {
    const char *path = pretended(NULL, "count", 0);
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    fprintf(file, "%s %llu\n", what, (unsigned long long)bytes);
    fclose(file);
}

static int run_kernel(runtime_device *device, const command *next, uint32_t chain) {
    static uint32_t launches;
    const gpu_module *module = next->module;
    if (module->object.kind != MODULE)
        return refuse(LAUNCH_FAILED, "%s was unloaded before it ran", module->code.function);
    if (device->memory.used > pretended_number(device->described, "idle_above", UINT64_MAX)) {
        usleep((useconds_t)pretended_number(device->described, "idle_for", 0));
        if (next->is_cooperative)
            usleep((useconds_t)pretended_number(device->described, "cooperative", 0));
        count(module->kernel->name, 0);
        return SUCCESS;
    }
    machine_launch launch = {
        .kernel = module->kernel,
        .phases = module->code.phases,
        .is_cooperative = next->is_cooperative,
        .memory = &device->memory,
        .arguments = next->arguments,
        .blocks = {next->blocks[0], next->blocks[1], next->blocks[2]},
        .threads = next->threads,
        .shared_bytes = next->shared_bytes,
        .wave_lanes = device->wave_lanes,
        .chain = chain,
        .seed = (uint32_t)pretended_number(NULL, "seed", 0) * 1000003 + ++launches,
        .lacks_dot = module->code.lacks_dot,
        .lacks_matrices = module->code.lacks_matrices,
        .miscomputes = module->code.miscomputes,
    };
    memcpy(launch.constants, module->code.constants, sizeof launch.constants);
    machine_now.loaded_bytes = 0;
    int error = vendor.fault_errors[machine_run(&launch)];
    count(module->kernel->name, machine_now.loaded_bytes);
    return error;
}

static int transfer(runtime_device *device, const command *next) {
    const machine_region *region = machine_region_of(&device->memory, next->at, next->size);
    if (!region) return refuse(ILLEGAL_ADDRESS, "%#llx was freed before a copy ran", next->at);
    uint8_t *bytes = region->bytes + (next->at - region->start);
    if (next->kind != FILL) count("copy", next->size);
    if (next->kind == FILL) memset(bytes, next->byte, next->size);
    if (next->kind == UPLOAD) memcpy(bytes, next->host, next->size);
    if (next->kind == DOWNLOAD) memcpy(next->host, bytes, next->size);
    return SUCCESS;
}

static int drain(gpu_stream *stream) {
    static uint32_t chain;
    runtime_device *device = stream->queue.object.device;
    for (size_t i = 0; i < stream->queue.count && !device->sticky_error; i++) {
        const command *next = &stream->queue.commands[i];
        if (i == 0 || next->kind != LAUNCH) chain++;
        device->sticky_error =
            next->kind == LAUNCH ? run_kernel(device, next, chain) : transfer(device, next);
    }
    stream->queue.count = 0;
    return device->sticky_error;
}

static int spoil_capture(gpu_stream *stream, const char *call) {
    stream->capture_is_invalid = true;
    return refuse(CAPTURE_UNSUPPORTED, "%s is called during a capture", call);
}

int forbid_in_capture(const char *call) {
    for (runtime_object *object = all_objects; object; object = object->next) {
        gpu_stream *stream = (gpu_stream *)object;
        if (object->kind == STREAM && stream->capture && !stream->capture_is_relaxed &&
            pthread_equal(stream->capturer, pthread_self()))
            return spoil_capture(stream, call);
    }
    return SUCCESS;
}

int finish_device(runtime_device *device, const char *call) {
    RETURN_IF_ERROR(forbid_in_capture(call));
    for (runtime_object *object = all_objects; object; object = object->next)
        if (object->kind == STREAM && object->device == device) drain((gpu_stream *)object);
    return device->sticky_error;
}

/* The default stream is refused, since keel must not wait for other users of the GPU. */
static int enter_stream(const char *call, const gpu_stream *stream, runtime_device **device) {
    RETURN_IF_ERROR(runtime_enter(call, device));
    return check_handle(stream, STREAM, *device);
}

int enqueue(runtime_device *device, gpu_stream *stream, const command *added) {
    RETURN_IF_ERROR(check_handle(stream, STREAM, device));
    if (stream->capture && stream->capture_is_invalid) return CAPTURE_INVALIDATED;
    append(stream->capture ? stream->capture : &stream->queue, added);
    return SUCCESS;
}

int runtime_create_stream(gpu_stream **stream, unsigned flags) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("create_stream", &device));
    if (flags > 1) return refuse(INVALID_VALUE, "a stream has the flags %#x", flags);
    *stream = make_object(STREAM, device, sizeof **stream);
    return SUCCESS;
}

int runtime_destroy_stream(gpu_stream *stream) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(enter_stream("destroy_stream", stream, &device));
    drain(stream);
    destroy_object(&stream->queue.object);
    return SUCCESS;
}

int runtime_finish(gpu_stream *stream) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(enter_stream("finish", stream, &device));
    count("wait", 0);
    return stream->capture ? spoil_capture(stream, "finish") : drain(stream);
}

/* Copies */

static bool is_pinned(const void *host, size_t size) {
    for (const runtime_object *object = all_objects; object; object = object->next) {
        const pinned_memory *pinned = (const pinned_memory *)object;
        if (object->kind != PINNED) continue;
        uintptr_t offset = (uintptr_t)host - (uintptr_t)pinned->bytes;
        if (offset < pinned->size && size <= pinned->size - offset) return true;
    }
    return false;
}

static int enqueue_transfer(const char *call, gpu_stream *stream, const command *added) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(enter_stream(call, stream, &device));
    if (!added->size) return SUCCESS;
    if (!machine_region_of(&device->memory, added->at, added->size))
        return refuse(INVALID_VALUE, "%s: %zu bytes at %#llx lie in no one allocation", call,
                      added->size, added->at);
    bool is_pageable = added->kind != FILL && !is_pinned(added->host, added->size);
    if (is_pageable && stream->capture) return spoil_capture(stream, "a copy of pageable memory");
    RETURN_IF_ERROR(enqueue(device, stream, added));
    return is_pageable ? drain(stream) : SUCCESS;
}

int runtime_fill(gpu_pointer at, unsigned char byte, size_t size, gpu_stream *stream) {
    return enqueue_transfer("fill", stream, &(command){FILL, at, size, .byte = byte});
}

int runtime_upload(gpu_pointer to, const void *from, size_t size, gpu_stream *stream) {
    return enqueue_transfer("upload", stream, &(command){UPLOAD, to, size, .host = (void *)from});
}

int runtime_download(void *to, gpu_pointer from, size_t size, gpu_stream *stream) {
    return enqueue_transfer("download", stream, &(command){DOWNLOAD, from, size, .host = to});
}

/* Graphs */

int runtime_begin_capture(gpu_stream *stream, int mode) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(enter_stream("begin_capture", stream, &device));
    if (mode < 0 || mode > CAPTURE_RELAXED)
        return refuse(INVALID_VALUE, "a capture has the mode %d", mode);
    if (stream->capture) return refuse(ILLEGAL_STATE, "a capture begins inside another");
    stream->capture = make_object(GRAPH, device, sizeof *stream->capture);
    stream->capturer = pthread_self();
    stream->capture_is_relaxed = mode == CAPTURE_RELAXED;
    stream->capture_is_invalid = false;
    return SUCCESS;
}

int runtime_end_capture(gpu_stream *stream, gpu_graph **graph) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(vendor.current_device(&device));
    RETURN_IF_ERROR(check_handle(stream, STREAM, device));
    if (!stream->capture) return refuse(ILLEGAL_STATE, "a capture ends that did not begin");
    if (!stream->capture_is_relaxed && !pthread_equal(stream->capturer, pthread_self()))
        return refuse(CAPTURE_WRONG_THREAD, "a capture ends in another thread");
    command_list *captured = stream->capture;
    stream->capture = NULL;
    int error = runtime_enter("end_capture", &device);
    if (!error && stream->capture_is_invalid) error = CAPTURE_INVALIDATED;
    if (error) destroy_object(&captured->object);
    *graph = error ? NULL : (gpu_graph *)captured;
    return error;
}

int runtime_instantiate(gpu_replay **replay, gpu_graph *graph, unsigned long long flags) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("instantiate", &device));
    RETURN_IF_ERROR(check_handle(graph, GRAPH, device));
    if (flags) return refuse(INVALID_VALUE, "a graph is instantiated with the flags %#llx", flags);
    command_list *made = make_object(REPLAY, device, sizeof *made);
    append_all(made, (const command_list *)graph);
    *replay = (gpu_replay *)made;
    return SUCCESS;
}

int runtime_replay(gpu_replay *replay, gpu_stream *stream) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(enter_stream("replay", stream, &device));
    RETURN_IF_ERROR(check_handle(replay, REPLAY, device));
    if (stream->capture) return spoil_capture(stream, "replay");
    command_list *list = (command_list *)replay;
    count("submit", 0);
    if (!list->replays++ ||
        list->count <= pretended_number(device->described, "stale_above", UINT64_MAX))
        append_all(&stream->queue, list);
    return SUCCESS;
}

static int destroy_list(const char *call, void *handle, object_kind kind) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter(call, &device));
    RETURN_IF_ERROR(check_handle(handle, kind, device));
    destroy_object(handle);
    return SUCCESS;
}

int runtime_destroy_graph(gpu_graph *graph) {
    return destroy_list("destroy_graph", graph, GRAPH);
}

int runtime_destroy_replay(gpu_replay *replay) {
    return destroy_list("destroy_replay", replay, REPLAY);
}
