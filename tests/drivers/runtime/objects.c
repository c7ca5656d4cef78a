/* Devices, memory and modules. */
#include "drivers/runtime/objects.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/ledger.h"

enum { PIN_MAPPED = 2 };

runtime_object *all_objects;
driver_ledger test_ledger;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int runtime_lock(void) {
    return pthread_mutex_lock(&lock);
}

void runtime_unlock(const int *locked) {
    (void)locked;
    pthread_mutex_unlock(&lock);
}

int refuse(int error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return error;
}

void *make_object(object_kind kind, runtime_device *device, size_t size) {
    runtime_object *object = calloc(1, size);
    if (!object) abort();
    *object = (runtime_object){kind, device, all_objects};
    test_ledger.held++;
    return all_objects = object;
}

static void free_pinned(const pinned_memory *pinned) {
    runtime_device *device = pinned->object.device;
    if (pinned->mapped) {
        device->mapped_bytes -= pinned->size;
        machine_release(&device->memory, pinned->mapped);
    } else {
        free(pinned->bytes);
    }
}

void destroy_object(runtime_object *object) {
    if (object->kind == PINNED) free_pinned((pinned_memory *)object);
    if (object->kind == STREAM || object->kind == GRAPH || object->kind == REPLAY)
        free(((command_list *)object)->commands);
    test_ledger.held -= object->kind != DESTROYED;
    object->kind = DESTROYED;
}

int check_handle(const void *handle, object_kind kind, const runtime_device *device) {
    const runtime_object *object = handle;
    if (!object || object->kind != kind)
        return refuse(INVALID_HANDLE, "a handle is null, destroyed or of another kind");
    if (object->device != device) return refuse(INVALID_HANDLE, "a handle is of another device");
    return SUCCESS;
}

void runtime_set_up(runtime_device *device, const pretended_gpu *described) {
    device->described = described;
    device->wave_lanes = strncmp(described->chip, "gfx9", 4) == 0 ? 64 : 32;
    device->total_bytes = pretended_number(described, "memory", UINT64_C(8) << 30);
}

/* What this sweeps up was not given back, so it stays in the ledger. */
void runtime_reset(runtime_device *device) {
    long held = test_ledger.held;
    for (runtime_object *object = all_objects; object; object = object->next)
        if (object->device == device) destroy_object(object);
    for (size_t i = 0; i < MACHINE_REGIONS; i++)
        if (device->memory.regions[i].size)
            machine_release(&device->memory, &device->memory.regions[i]);
    test_ledger.held = held;
    device->sticky_error = SUCCESS;
}

void runtime_name(const runtime_device *device, const char *usual, char *name, size_t capacity) {
    const char *given = pretended(device->described, "name", 0);
    snprintf(name, capacity, "%s", given ? given : usual);
    while ((name = strchr(name, '_'))) *name = ' ';
}

static bool may_allocate(const char *call) {
    static const char *const calls[] = {
        "allocate",      "pin",         "map_host",    "create_stream", "load_module",
        "find_function", "fill",        "upload",      "download",      "launch",
        "begin_capture", "end_capture", "instantiate", "replay",        "finish"};
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (strcmp(call, calls[i]) == 0) return true;
    return false;
}

int runtime_enter(const char *call, runtime_device **device) {
    RETURN_IF_ERROR(vendor.current_device(device));
    call_fate fate = fate_of_call((*device)->described, call);
    if (fate == CALL_LOSES_DEVICE) (*device)->sticky_error = LAUNCH_FAILED;
    if (fate == CALL_FAILS)
        return strcmp(call, "allocate") == 0 || strcmp(call, "pin") == 0 ? OUT_OF_MEMORY
                                                                         : UNKNOWN_ERROR;
    if (!(*device)->sticky_error && may_allocate(call) && runs_out_of_memory())
        return OUT_OF_MEMORY;
    return (*device)->sticky_error;
}

static uint64_t free_bytes(const runtime_device *device) {
    return device->total_bytes - (device->memory.used - device->mapped_bytes);
}

int runtime_memory_info(size_t *available, size_t *total) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("memory_info", &device));
    *total = device->total_bytes;
    *available = free_bytes(device);
    return SUCCESS;
}

int runtime_allocate(gpu_pointer *at, size_t size) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("allocate", &device));
    RETURN_IF_ERROR(forbid_in_capture("allocate"));
    if (!size) return refuse(INVALID_VALUE, "an allocation is of no bytes");
    if (size > free_bytes(device) ||
        size > pretended_number(device->described, "largest", UINT64_MAX))
        return OUT_OF_MEMORY;
    const machine_region *region = machine_allocate(&device->memory, size);
    if (!region) return OUT_OF_MEMORY;
    *at = region->start;
    test_ledger.held++;
    return SUCCESS;
}

static pinned_memory *find_pinned(const void *bytes) {
    for (runtime_object *object = all_objects; object; object = object->next)
        if (object->kind == PINNED && ((pinned_memory *)object)->bytes == bytes)
            return (pinned_memory *)object;
    return NULL;
}

int runtime_release(gpu_pointer at) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("release", &device));
    RETURN_IF_ERROR(finish_device(device, "release"));
    if (!at) return SUCCESS;
    machine_region *region = machine_region_of(&device->memory, at, 1);
    if (!region || region->start != at || find_pinned(region->bytes))
        return refuse(INVALID_VALUE, "%#llx is freed, but is no allocation", at);
    machine_release(&device->memory, region);
    test_ledger.held--;
    return SUCCESS;
}

int runtime_pin(void **at, size_t size, unsigned flags) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("pin", &device));
    RETURN_IF_ERROR(forbid_in_capture("pin"));
    if (flags & ~vendor.pin_flags || !size)
        return refuse(INVALID_VALUE, "%zu bytes are pinned with the flags %#x", size, flags);
    machine_region *mapped = flags & PIN_MAPPED ? machine_allocate(&device->memory, size) : NULL;
    *at = !(flags & PIN_MAPPED) ? malloc(size) : mapped ? mapped->bytes : NULL;
    if (!*at) return OUT_OF_MEMORY;
    if (mapped) device->mapped_bytes += size;
    pinned_memory *pinned = make_object(PINNED, device, sizeof *pinned);
    *pinned = (pinned_memory){pinned->object, *at, size, mapped};
    return SUCCESS;
}

int runtime_map_host(gpu_pointer *at, void *host, unsigned flags) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("map_host", &device));
    const pinned_memory *pinned = find_pinned(host);
    if (flags || !pinned || !pinned->mapped)
        return refuse(INVALID_VALUE, "%p was not pinned as mapped", host);
    *at = pinned->mapped->start;
    return SUCCESS;
}

int runtime_unpin(void *at) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("unpin", &device));
    RETURN_IF_ERROR(finish_device(device, "unpin"));
    if (!at) return SUCCESS;
    pinned_memory *pinned = find_pinned(at);
    if (!pinned) return refuse(INVALID_VALUE, "%p is unpinned, but was not pinned", at);
    destroy_object(&pinned->object);
    return SUCCESS;
}

bool read_kernel_line(const char *line, module_code *code, char variant[32]) {
    char name[32];
    int length;
    if (sscanf(line, "%31s %31s%n", name, variant, &length) != 2) return false;
    snprintf(code->function, sizeof code->function, "keel_%s", name);
    line += length;
    for (int i = 0; i < MACHINE_CONSTANTS && *line == ' '; i++) {
        char *end;
        code->constants[i] = (uint32_t)strtoul(line, &end, 10);
        line = end;
    }
    return *line == '\n';
}

static const char *tier_name(machine_tier tier) {
    return tier == MACHINE_PLAIN ? "plain" : tier == MACHINE_DOT ? "dot" : "matrix";
}

int runtime_load_module(gpu_module **module, const void *code) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("load_module", &device));
    module_code read = {0};
    RETURN_IF_ERROR(vendor.read_code(device, code, &read));
    read.miscomputes |= pretends(device->described, "miscompute", tier_name(read.tier)) ||
                        pretends(device->described, "miscompute", read.function);
    log_event("kernel %s %s %s", device->described->chip, tier_name(read.tier), read.function);
    *module = make_object(MODULE, device, sizeof **module);
    (*module)->code = read;
    (*module)->kernel = machine_find_kernel(read.function, read.tier);
    return SUCCESS;
}

int runtime_unload_module(gpu_module *module) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("unload_module", &device));
    RETURN_IF_ERROR(check_handle(module, MODULE, device));
    destroy_object(&module->object);
    return SUCCESS;
}

int runtime_find_function(gpu_function **function, gpu_module *module, const char *name) {
    LOCKED;
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("find_function", &device));
    RETURN_IF_ERROR(check_handle(module, MODULE, device));
    if (!module->kernel || module->code.is_dropped || strcmp(name, module->code.function) != 0)
        return NOT_FOUND;
    *function = (gpu_function *)module;
    return SUCCESS;
}
