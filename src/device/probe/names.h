/* The value of --device. */
#pragma once

#include "device/devices.h"
#include "device/probe/registry.h"

typedef struct {
    bool is_automatic;
    const backend *host;     /* the CPU, or the reference */
    char gpus[MAX_GPUS][32]; /* in lower case, all different; they may not exist */
    size_t gpu_count;
} device_names;

typedef struct {
    char text[32];
} device_name;

/* A name as keel spells it: "ROCm0" becomes "hip0". One that is too long becomes empty. */
device_name names_normalize(slice typed);

keel_status names_parse(const registry *backends, const char *text, device_names *names,
                        keel_error *err);
