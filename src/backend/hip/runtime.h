/* Starts HIP's runtime, and describes its devices. */
#pragma once

#include "backend/hip/api.h"
#include "backend/hip/override.h"
#include "backend/hip/target.h"

typedef struct {
    driver_info driver;
    hip_api hip;
    gpu_api shared;
    int version, device_count;
    amd_topology topology;
    override_case override;
} hip_runtime;

keel_status hip_list_drivers(driver_info *found, size_t capacity, size_t *count, keel_error *err);

/* With no device, only the count is filled in. */
keel_status hip_runtime_start(const driver_info *driver, hip_runtime *runtime, keel_error *err);

typedef struct {
    device_info info; /* but for its back end */
    hip_target target;
    size_t processors;
    bool uses_host_memory;
} hip_card;

/* It becomes the calling thread's device. */
keel_status hip_runtime_describe(const hip_runtime *runtime, int index, hip_card *card,
                                 keel_error *err);

/* The name of one of the runtime's codes; never NULL. */
const char *hip_error_name(const hip_api *hip, int code);
