#pragma once

#include "runtime/engine.h"

typedef struct {
    char text[MAX_GPUS * sizeof((device_info){0}).name];
} device_names;

/* The GPUs that the engine gave layers, as --device takes them; or else the CPU. */
device_names name_devices(const device_set *devices, const engine *e);
