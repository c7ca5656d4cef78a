/* A stand-in for libcuda.so.1. It takes keel's PTX only as far as its first line and directives,
 * and runs the source of the kernel that they name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/ledger.h"
#include "drivers/runtime/runtime.h"

enum {
    UNSUPPORTED_PTX_VERSION = 222,
    CONTEXT_IS_DESTROYED = 709,
    ILLEGAL_INSTRUCTION = 715,
    MISALIGNED_ADDRESS = 716,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    SYSTEM_DRIVER_MISMATCH = 803,
};

/* A device's primary context. */
typedef struct {
    runtime_device device;
    int capability, retained;
} context;

static context contexts[MAX_PRETENDED_GPUS];
static int context_count; /* zero until cuInit succeeds */
static _Thread_local context *current;

static int driver_version(void) {
    return (int)pretended_number(NULL, "driver", 13000);
}

static int initialize(unsigned flags) {
    LOCKED;
    if (flags) return refuse(INVALID_VALUE, "cuInit has flags");
    const pretended_gpu *gpus[MAX_PRETENDED_GPUS];
    int count = (int)pretended_gpus("sm_", gpus);
    if (!count) return NO_DEVICE;
    if (fate_of_call(NULL, "init") != CALL_WORKS) return SYSTEM_DRIVER_MISMATCH;
    context_count = count;
    for (int i = 0; i < context_count; i++) {
        runtime_set_up(&contexts[i].device, gpus[i]);
        contexts[i].capability = (int)strtol(gpus[i]->chip + strlen("sm_"), NULL, 10);
    }
    return SUCCESS;
}

static int check_ordinal(int ordinal) {
    if (!context_count) return NOT_INITIALIZED;
    return ordinal >= 0 && ordinal < context_count ? SUCCESS : INVALID_DEVICE;
}

static int get_version(int *version) {
    *version = driver_version();
    return SUCCESS;
}

static int get_count(int *count) {
    RETURN_IF_ERROR(check_ordinal(0));
    *count = context_count;
    return SUCCESS;
}

static int get_device(int *device, int ordinal) {
    RETURN_IF_ERROR(check_ordinal(ordinal));
    *device = ordinal;
    return SUCCESS;
}

static int get_name(char *name, int capacity, int device) {
    RETURN_IF_ERROR(check_ordinal(device));
    runtime_name(&contexts[device].device, "NVIDIA stand-in", name, (size_t)capacity);
    return SUCCESS;
}

static int get_attribute(int *value, int attribute, int device) {
    RETURN_IF_ERROR(check_ordinal(device));
    const pretended_gpu *gpu = contexts[device].device.described;
    const int known[][2] = {
        {16, (int)pretended_number(gpu, "processors", 4)},
        {18, pretends(gpu, "integrated", "")},
        {33, (int)pretended_number(gpu, "bus", 0x41 + device)}, /* the PCI bus, device and domain */
        {34, 0},
        {50, 0},
        {75, contexts[device].capability / 10},
        {76, contexts[device].capability % 10},
        {95, pretended(gpu, "cooperative", 0) != NULL},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i][0] == attribute) {
            *value = known[i][1];
            return SUCCESS;
        }
    return refuse(INVALID_VALUE, "attribute %d is unknown", attribute);
}

static int get_memory(size_t *bytes, int device) {
    RETURN_IF_ERROR(check_ordinal(device));
    *bytes = contexts[device].device.total_bytes;
    return SUCCESS;
}

static int get_uuid(uint8_t *uuid, int device) {
    RETURN_IF_ERROR(check_ordinal(device));
    memset(uuid, 0xc0 + device, 16);
    return SUCCESS;
}

static int get_error_name(int error, const char **name) {
    static const struct {
        int number;
        const char *name;
    } names[] = {
#define ERROR_ROW(name, number, cuda, hip) {number, cuda},
        VENDOR_ERRORS(ERROR_ROW)
#undef ERROR_ROW
            {UNSUPPORTED_PTX_VERSION, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"},
        {CONTEXT_IS_DESTROYED, "CUDA_ERROR_CONTEXT_IS_DESTROYED"},
        {ILLEGAL_INSTRUCTION, "CUDA_ERROR_ILLEGAL_INSTRUCTION"},
        {MISALIGNED_ADDRESS, "CUDA_ERROR_MISALIGNED_ADDRESS"},
        {SYSTEM_DRIVER_MISMATCH, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"},
    };
    *name = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].number == error) *name = names[i].name;
    return *name ? SUCCESS : INVALID_VALUE;
}

/* Contexts */

static int retain_context(context **retained, int device) {
    LOCKED;
    RETURN_IF_ERROR(check_ordinal(device));
    if (fate_of_call(contexts[device].device.described, "open") != CALL_WORKS ||
        runs_out_of_memory())
        return OUT_OF_MEMORY;
    *retained = &contexts[device];
    (*retained)->retained++;
    test_ledger.held++;
    return SUCCESS;
}

static int release_context(int device) {
    LOCKED;
    RETURN_IF_ERROR(check_ordinal(device));
    if (!contexts[device].retained)
        return refuse(INVALID_CONTEXT, "a context is released more often than retained");
    test_ledger.held--;
    if (--contexts[device].retained == 0) runtime_reset(&contexts[device].device);
    return SUCCESS;
}

static int set_context(context *chosen) {
    RETURN_IF_ERROR(check_ordinal(0));
    current = chosen;
    return SUCCESS;
}

static int current_device(runtime_device **device) {
    if (!context_count) return NOT_INITIALIZED;
    if (!current) return refuse(INVALID_CONTEXT, "the thread has no current context");
    if (!current->retained) return refuse(CONTEXT_IS_DESTROYED, "the context was released");
    *device = &current->device;
    return SUCCESS;
}

/* Modules */

/* The first driver that takes a version of PTX, given as 78 for 7.8. */
static int driver_for_ptx(int version) {
    static const int before_7[] = {9000, 9010, 9020, 10000, 10010, 10020};
    if (version < 60) return 8000;
    if (version < 70) return before_7[version > 65 ? 5 : version - 60];
    int minor = version % 10 + (version >= 86 && version < 90);
    return (version / 10 + 4) * 1000 + minor * 10;
}

/* Whether the text has it outside a comment. */
static bool has_instruction(const char *text, const char *instruction) {
    for (const char *found = text; (found = strstr(found, instruction)); found++) {
        const char *line = found;
        while (line > text && line[-1] != '\n') line--;
        if (!memmem(line, (size_t)(found - line), "//", 2)) return true;
    }
    return false;
}

static int check_directives(const context *owner, const char *text) {
    static const struct {
        const char *text;
        int version, target;
    } needs[] = {{"shfl.sync", 60, 30},     {"dp4a.", 50, 61},
                 {"ldmatrix.", 65, 75},     {"mma.sync.aligned.", 70, 80},
                 {"cp.async", 70, 80},      {"griddepcontrol.", 78, 90},
                 {"cp.async.bulk", 80, 90}, {"atom.acq_rel", 60, 70}};
    const char *version_line = strstr(text, "\n.version "),
               *target_line = strstr(text, "\n.target sm_");
    if (!version_line || !target_line) return refuse(INVALID_CODE, "the PTX lacks a directive");
    int version = (int)(10 * strtod(version_line + strlen("\n.version "), NULL) + 0.5f);
    int target = (int)strtol(target_line + strlen("\n.target sm_"), NULL, 10);
    if (driver_for_ptx(version) > driver_version()) return UNSUPPORTED_PTX_VERSION;
    if (target > owner->capability) return INVALID_CODE;
    /* A target that ends in "a" has instructions that no other chip has. */
    bool is_specific = strncmp(target_line, "\n.target sm_90a", strlen("\n.target sm_90a")) == 0;
    if (is_specific ? owner->capability != target : has_instruction(text, "wgmma.mma_async"))
        return refuse(INVALID_CODE, "wgmma needs sm_90a, and that needs sm_90");
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if ((version < needs[i].version || target < needs[i].target) &&
            has_instruction(text, needs[i].text))
            return refuse(INVALID_CODE, "%s needs a later .version or .target", needs[i].text);
    if (has_instruction(text, "KEEL_CONSTANT"))
        return refuse(INVALID_CODE, "the PTX lacks a constant");
    return SUCCESS;
}

static int read_code(const runtime_device *device, const void *image, module_code *code) {
    static const char start[] = "// keel ";
    const char *text = image, *dropped;
    char variant[32];
    if (strncmp(text, start, strlen(start)) != 0 ||
        !read_kernel_line(text + strlen(start), code, variant))
        return refuse(INVALID_IMAGE, "the module does not start with a kernel's name");
    RETURN_IF_ERROR(check_directives((const context *)device, text));
    code->tier = strstr(variant, "mma")         ? MACHINE_MMA
                 : strcmp(variant, "dp4a") == 0 ? MACHINE_DOT
                                                : MACHINE_PLAIN;
    code->waits = has_instruction(text, "griddepcontrol.wait");
    machine_phase *phase = code->phases;
    for (const char *line = text; (line = strstr(line + 1, start)); phase++) {
        module_code named = {0};
        if (phase == code->phases + MACHINE_PHASES ||
            !read_kernel_line(line + strlen(start), &named, variant) ||
            !(phase->kernel = machine_find_kernel(named.function, MACHINE_PHASE)))
            return refuse(INVALID_IMAGE, "the module has a phase that is unknown");
        memcpy(phase->constants, named.constants, sizeof phase->constants);
    }
    code->is_dropped = !has_instruction(text, code->function);
    for (size_t i = 0; (dropped = pretended(device->described, "drop", i)); i++)
        code->is_dropped |= has_instruction(text, dropped);
    return SUCCESS;
}

static int set_attribute(gpu_function *function, int attribute, int value) {
    enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return refuse(INVALID_VALUE, "function attribute %d is unknown", attribute);
    return runtime_allow_shared(function, (uint32_t)value);
}

/* Launches with attributes */

enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };

typedef struct {
    int id;
    _Alignas(8) int value[16];
} launch_attribute;

typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    gpu_stream *stream;
    const launch_attribute *attributes;
    unsigned attribute_count;
} launch_config;

static int launch_with(const launch_config *config, gpu_function *function, void **parameters,
                       void **extra) {
    bool is_early = false;
    for (unsigned i = 0; i < config->attribute_count; i++) {
        if (config->attributes[i].id != PROGRAMMATIC_STREAM_SERIALIZATION)
            return refuse(INVALID_VALUE, "launch attribute %d is unknown",
                          config->attributes[i].id);
        is_early = config->attributes[i].value[0];
    }
    const unsigned *blocks = config->blocks, *threads = config->threads;
    if (is_early)
        return runtime_launch_early(function, blocks, threads, config->shared_bytes, config->stream,
                                    parameters, extra);
    return runtime_launch(function, blocks[0], blocks[1], blocks[2], threads[0], threads[1],
                          threads[2], config->shared_bytes, config->stream, parameters, extra);
}

/* Cooperative launches. A processor holds one block at most. */

static int get_occupancy(int *blocks, gpu_function *function, int threads, size_t shared_bytes) {
    runtime_device *device;
    RETURN_IF_ERROR(runtime_enter("occupancy", &device));
    *blocks = function && threads <= MACHINE_MAX_THREADS && shared_bytes <= MACHINE_SHARED_BYTES &&
              !pretends(device->described, "crowded", "");
    return SUCCESS;
}

static int get_function_attribute(int *value, int attribute, gpu_function *function) {
    enum { LOCAL_SIZE_BYTES = 3 };
    if (attribute != LOCAL_SIZE_BYTES || !function || !current)
        return refuse(INVALID_VALUE, "function attribute %d is unknown", attribute);
    *value = (int)pretended_number(current->device.described, "spills", 0);
    return SUCCESS;
}

static int launch_together(gpu_function *function, unsigned blocks_x, unsigned blocks_y,
                           unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                           unsigned threads_z, unsigned shared_bytes, gpu_stream *stream,
                           void **parameters) {
    int fitting;
    RETURN_IF_ERROR(get_occupancy(&fitting, function, (int)threads_x, shared_bytes));
    const pretended_gpu *gpu = current->device.described;
    if (!pretended(gpu, "cooperative", 0) || blocks_y * blocks_z * threads_y * threads_z != 1)
        return refuse(NOT_SUPPORTED, "the GPU has no such cooperative launch");
    if (!fitting || blocks_x > pretended_number(gpu, "processors", 4) ||
        blocks_x * threads_x > MACHINE_RESIDENT_THREADS)
        return refuse(COOPERATIVE_LAUNCH_TOO_LARGE, "%u blocks cannot run at once", blocks_x);
    return runtime_launch_together(function, blocks_x, threads_x, shared_bytes, stream, parameters);
}

const struct runtime_vendor vendor = {
    .max_shared_bytes = 48 * 1024,
    .pin_flags = 7,
    .fault_errors = {[MACHINE_BAD_ADDRESS] = ILLEGAL_ADDRESS,
                     [MACHINE_MISALIGNED] = MISALIGNED_ADDRESS,
                     [MACHINE_BAD_INSTRUCTION] = ILLEGAL_INSTRUCTION,
                     [MACHINE_BROKEN_RULE] = LAUNCH_FAILED},
    .current_device = current_device,
    .read_code = read_code,
};

bool is_exported(const char *symbol) {
    static const struct {
        const char *symbol;
        int since;
    } later[] = {
        {"cuStreamBeginCapture_v2", 10010},
        {"cuDevicePrimaryCtxRelease_v2", 11000},
        {"cuGraphInstantiateWithFlags", 11040},
        {"cuLaunchKernelEx", 11060},
    };
    for (size_t i = 0; i < COUNT_OF(later); i++)
        if (strcmp(symbol, later[i].symbol) == 0 && driver_version() < later[i].since) return false;
    return !pretends(NULL, "missing", symbol);
}

#define EXPORT_CALL(field, cuda, hip, parameters) EXPORT(cuda, runtime_##field)
GPU_REQUIRED_CALLS(EXPORT_CALL)
GPU_GRAPH_CALLS(EXPORT_CALL)
EXPORT(cuInit, initialize)
EXPORT(cuDriverGetVersion, get_version)
EXPORT(cuDeviceGetCount, get_count)
EXPORT(cuDeviceGet, get_device)
EXPORT(cuDeviceGetName, get_name)
EXPORT(cuDeviceGetAttribute, get_attribute)
EXPORT(cuDeviceTotalMem_v2, get_memory)
EXPORT(cuDeviceGetUuid, get_uuid)
EXPORT(cuDevicePrimaryCtxRetain, retain_context)
EXPORT(cuDevicePrimaryCtxRelease, release_context)
EXPORT(cuDevicePrimaryCtxRelease_v2, release_context)
EXPORT(cuCtxSetCurrent, set_context)
EXPORT(cuGetErrorName, get_error_name)
EXPORT(cuFuncSetAttribute, set_attribute)
EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor, get_occupancy)
EXPORT(cuFuncGetAttribute, get_function_attribute)
EXPORT(cuLaunchCooperativeKernel, launch_together)
EXPORT(cuLaunchKernelEx, launch_with)
