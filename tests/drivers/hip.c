/* A stand-in for libamdhip64, of ROCm 5.7, 6.3 or 7.0 as its file is named. GPU number N, from
 * zero, is ROCm's node N + 1 and is on PCI bus N + 3. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/gpu/kernels/tiers.h"
#include "backend/hip/api.h"
#include "drivers/rocm.h"
#include "drivers/runtime/runtime.h"

typedef struct {
    runtime_device device;
    int number;
    const rocm_chip *real;
    char target[64]; /* as it is presented */
} hip_gpu;

static hip_gpu gpus[MAX_PRETENDED_GPUS];
static int gpu_count;
static _Thread_local int current;

static int version_number(void) {
    int major = rocm_major(), minor = major == 5 ? 7 : major == 6 ? 3 : 0;
    return (int)pretended_number(NULL, "driver", major * 10000000 + minor * 100000 + 31921);
}

/* False if the override is malformed. The variable for one node came with ROCm 6.2. */
static bool present(hip_gpu *gpu) {
    char own[64], extra;
    const char *chip = gpu->device.described->chip;
    snprintf(gpu->target, sizeof gpu->target, "%s", chip);
    snprintf(own, sizeof own, "HSA_OVERRIDE_GFX_VERSION_%d", gpu->number + 1);
    const char *value = version_number() >= 60200000 ? getenv(own) : NULL;
    if (!value) value = getenv("HSA_OVERRIDE_GFX_VERSION");
    if (!value) return true;
    unsigned major, minor, stepping;
    if (sscanf(value, "%u.%u.%u%c", &major, &minor, &stepping, &extra) != 3 || major > 63 ||
        minor > 255 || stepping > 255) {
        fprintf(stderr, "HSA_OVERRIDE_GFX_VERSION %s is invalid\n", value);
        return false;
    }
    int size = snprintf(gpu->target, sizeof gpu->target, "gfx%u%x%x", major, minor, stepping);
    const rocm_chip *presented = rocm_chip_of(gpu->target, rocm_major());
    if (presented && presented->has_features)
        snprintf(gpu->target + size, sizeof gpu->target - (size_t)size, "%s",
                 chip + strcspn(chip, ":"));
    return true;
}

static int find_gpus(void) {
    const pretended_gpu *described[MAX_PRETENDED_GPUS];
    int count = (int)pretended_gpus("gfx", described);
    if (count && fate_of_call(NULL, "init") != CALL_WORKS) return UNKNOWN_ERROR;
    const char *detection = getenv("HSA_ENABLE_DXG_DETECTION");
    if (pretends(NULL, "wsl", "") && !(detection && strcmp(detection, "1") == 0)) return NO_DEVICE;
    for (int i = 0; i < count; i++) {
        hip_gpu *gpu = &gpus[gpu_count];
        runtime_set_up(&gpu->device, described[i]);
        gpu->number = i;
        gpu->real = rocm_chip_of(described[i]->chip, HIP_NEWEST_MAJOR);
        if (!gpu->real) return refuse(UNKNOWN_ERROR, "%s is not in rocm.c", described[i]->chip);
        if (!present(gpu)) return NO_DEVICE;
        if (rocm_chip_of(gpu->target, rocm_major())) gpu_count++;
    }
    return gpu_count ? SUCCESS : NO_DEVICE;
}

/* Any call starts the runtime, and the first one's outcome stays. */
static int check_index(int index) {
    LOCKED;
    static int outcome = -1;
    if (outcome < 0) outcome = find_gpus();
    RETURN_IF_ERROR(outcome);
    return index >= 0 && index < gpu_count ? SUCCESS : INVALID_DEVICE;
}

static int initialize(unsigned flags) {
    return flags ? refuse(INVALID_VALUE, "hipInit has flags") : check_index(0);
}

static int get_version(int *version) {
    *version = version_number();
    return SUCCESS;
}

static int get_count(int *count) {
    int error = check_index(0);
    *count = error ? 0 : gpu_count;
    return error;
}

static int set_device(int index) {
    RETURN_IF_ERROR(check_index(index));
    current = index;
    return SUCCESS;
}

static int current_device(runtime_device **device) {
    RETURN_IF_ERROR(check_index(current));
    *device = &gpus[current].device;
    return SUCCESS;
}

static int get_attribute(int *value, int attribute, int index) {
    RETURN_IF_ERROR(check_index(index));
    if (attribute != HIP_ATTRIBUTE_INTEGRATED)
        return refuse(INVALID_VALUE, "attribute %d is unknown", attribute);
    *value = rocm_major() > 5 && pretends(gpus[index].device.described, "integrated", "");
    return SUCCESS;
}

static int get_old_properties(hip_properties *properties, int index) {
    RETURN_IF_ERROR(check_index(index));
    const hip_gpu *gpu = &gpus[index];
    memset(properties, 0x5a, sizeof *properties);
    runtime_name(&gpu->device, "AMD stand-in", properties->name, sizeof properties->name);
    properties->total_bytes = gpu->device.total_bytes;
    properties->processors = (int)pretended_number(gpu->device.described, "processors", 4);
    snprintf(properties->target, sizeof properties->target, "%s", gpu->target);
    return SUCCESS;
}

/* From ROCm 6 on, what the name without a suffix means depends on the headers. */
static int get_properties(hip_properties *properties, int index) {
    if (rocm_major() > 5) return refuse(INVALID_VALUE, "the properties' layout is not named");
    return get_old_properties(properties, index);
}

static int get_pci_address(char *text, int size, int index) {
    RETURN_IF_ERROR(check_index(index));
    return snprintf(text, (size_t)size, "0000:%02x:00.0", gpus[index].number + 3) < size
               ? SUCCESS
               : INVALID_VALUE;
}

/* Most cards have no number of their own, and ROCm calls each of those GPU-XX. */
static int get_uuid(hip_uuid *uuid, int index) {
    RETURN_IF_ERROR(check_index(index));
    *uuid = (hip_uuid){"XX"};
    return SUCCESS;
}

static const char *error_name(int error) {
#define NAME_IF(name, number, cuda, hip) \
    if (error == (number)) return hip;
    VENDOR_ERRORS(NAME_IF)
    return "hipErrorUnknown";
}

/* A feature that the code leaves out may have any state. */
static bool suits(const char *code, const char *presented) {
    if (rocm_chip_of(code, rocm_major()) != rocm_chip_of(presented, rocm_major())) return false;
    for (const char *at = code; (at = strchr(at, ':')); at++)
        if (!memmem(presented, strlen(presented), at, strcspn(at + 1, ":\n") + 1)) return false;
    return true;
}

static int read_code(const runtime_device *device, const void *image, module_code *code) {
    const hip_gpu *gpu = (const hip_gpu *)device;
    const char *text = image;
    char tier[32];
    if (strncmp(text, CODE_START, strlen(CODE_START)) != 0 ||
        !read_kernel_line(text + strlen(CODE_START), code, tier))
        return refuse(INVALID_IMAGE, "the module is not from the stand-in for hiprtc");
    const char *target = strchr(text, '\n') + 1;
    if (!suits(target, gpu->target)) return NO_BINARY;
    const rocm_chip *meant = rocm_chip_of(target, rocm_major());
    code->tier = *tier - '0' == TIER_PLAIN ? MACHINE_PLAIN
                 : *tier - '0' == TIER_DOT ? MACHINE_DOT
                 : meant->wmma == 11       ? MACHINE_WMMA11
                                           : MACHINE_WMMA12;
    code->lacks_dot = meant->dot != gpu->real->dot;
    code->lacks_matrices = meant->wmma != gpu->real->wmma;
    code->miscomputes = meant->encoding != gpu->real->encoding;
    return SUCCESS;
}

const struct runtime_vendor vendor = {
    .max_shared_bytes = 64 * 1024,
    .counts_threads = true,
    .pin_flags = 0xe0000007,
    .fault_errors = {[MACHINE_BAD_ADDRESS] = ILLEGAL_ADDRESS,
                     [MACHINE_MISALIGNED] = ILLEGAL_ADDRESS,
                     [MACHINE_BAD_INSTRUCTION] = LAUNCH_FAILED,
                     [MACHINE_BROKEN_RULE] = LAUNCH_FAILED},
    .current_device = current_device,
    .read_code = read_code,
};

bool is_exported(const char *symbol) {
    return !pretends(NULL, "missing", symbol) && (rocm_major() > 5 || !strstr(symbol, "R0000"));
}

#define EXPORT_CALL(field, cuda, hip, parameters) EXPORT(hip, runtime_##field)
GPU_REQUIRED_CALLS(EXPORT_CALL)
GPU_GRAPH_CALLS(EXPORT_CALL)
EXPORT(hipInit, initialize)
EXPORT(hipRuntimeGetVersion, get_version)
EXPORT(hipGetDeviceCount, get_count)
EXPORT(hipSetDevice, set_device)
EXPORT(hipDeviceGetAttribute, get_attribute)
EXPORT(hipGetDeviceProperties, get_properties)
EXPORT(hipGetDevicePropertiesR0000, get_old_properties)
EXPORT(hipDeviceGetPCIBusId, get_pci_address)
EXPORT(hipDeviceGetUuid, get_uuid)
EXPORT(hipHostGetDevicePointer, runtime_map_host)
EXPORT(hipGetErrorName, error_name)
