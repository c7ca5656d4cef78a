/* What keel uses of NVIDIA's driver, beyond gpu/api.h. */
#pragma once

#include "backend/backend.h"
#include "backend/gpu/api.h"

typedef struct cuda_context cuda_context;

enum {
    CUDA_ATTRIBUTE_PROCESSORS = 16,
    CUDA_ATTRIBUTE_INTEGRATED = 18,
    CUDA_ATTRIBUTE_PCI_BUS = 33,
    CUDA_ATTRIBUTE_PCI_DEVICE = 34,
    CUDA_ATTRIBUTE_PCI_DOMAIN = 50,
    CUDA_ATTRIBUTE_MAJOR = 75,
    CUDA_ATTRIBUTE_MINOR = 76,
    CUDA_ATTRIBUTE_COOPERATIVE = 95,
};

enum { CUDA_STUB_LIBRARY = 34, CUDA_DRIVER_MISMATCH = 803, CUDA_COMPAT_NOT_SUPPORTED = 804 };

enum { CUDA_FUNCTION_LOCAL_BYTES = 3 };
enum { CUDA_FUNCTION_SHARED_BYTES = 8 }; /* CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES */

enum { CUDA_LAUNCH_OVERLAP = 6 }; /* CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION */

typedef struct {
    int id;
    union {
        int is_allowed;
        uint64_t room[8];
    } value;
} cuda_launch_attribute;

typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    gpu_stream *stream;
    cuda_launch_attribute *attributes;
    unsigned attribute_count;
} cuda_launch_config;

typedef struct {
    uint8_t bytes[16];
} cuda_uuid;

/* X(field, name, parameters) */
/* clang-format off */
#define CUDA_REQUIRED_CALLS(X) \
    X(init, cuInit, (unsigned flags)) \
    X(driver_version, cuDriverGetVersion, (int *version)) \
    X(device_count, cuDeviceGetCount, (int *count)) \
    X(device_at, cuDeviceGet, (int *handle, int index)) \
    X(device_name, cuDeviceGetName, (char *name, int capacity, int handle)) \
    X(attribute, cuDeviceGetAttribute, (int *value, int attribute, int handle)) \
    X(total_bytes, cuDeviceTotalMem_v2, (size_t *bytes, int handle)) \
    X(retain_context, cuDevicePrimaryCtxRetain, (cuda_context **context, int handle)) \
    X(set_context, cuCtxSetCurrent, (cuda_context *context))

#define CUDA_OPTIONAL_CALLS(X) \
    X(release_context, cuDevicePrimaryCtxRelease_v2, (int handle)) \
    X(uuid, cuDeviceGetUuid, (cuda_uuid *uuid, int handle)) \
    X(set_attribute, cuFuncSetAttribute, (gpu_function *function, int attribute, int value)) \
    X(get_attribute, cuFuncGetAttribute, (int *value, int attribute, gpu_function *function)) \
    X(occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor, \
      (int *blocks, gpu_function *function, int threads, size_t shared_bytes)) \
    X(launch_together, cuLaunchCooperativeKernel, \
      (gpu_function *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, \
       unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes, \
       gpu_stream *stream, void **parameters)) \
    X(error_name, cuGetErrorName, (int code, const char **name)) \
    X(launch_with, cuLaunchKernelEx, \
      (const cuda_launch_config *config, gpu_function *function, void **parameters, void **extra))
/* clang-format on */

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarations */
#define CUDA_CALL_FIELD(field, name, parameters) int(*field) parameters;
    CUDA_REQUIRED_CALLS(CUDA_CALL_FIELD)
    CUDA_OPTIONAL_CALLS(CUDA_CALL_FIELD)
#undef CUDA_CALL_FIELD
    gpu_api common;
    int version; /* 12030 for CUDA 12.3 */
    bool has_devices;
} cuda_api;

keel_status cuda_list_drivers(driver_info *found, size_t capacity, size_t *count, keel_error *err);

/* Opens and starts the driver. */
keel_status cuda_api_open(const driver_info *driver, cuda_api *api, keel_error *err);

/* Never NULL. */
const char *cuda_error_name(const cuda_api *api, int code);

/* KEEL_OK for a code of zero. */
keel_status cuda_check(const cuda_api *api, int code, const char *action, keel_error *err);
