/* The back ends that the probe works with. Only device/devices.c knows which they are. */
#pragma once

#include "backend/backend.h"

typedef struct {
    const backend *cpu, *reference;
    /* Those with drivers, ending in NULL. Of two that reach one card, the earlier is used. */
    const backend *const *with_drivers;
} registry;

/* Opens the one device of a back end without drivers. */
static inline keel_status open_only_device(const backend *owner, const device_options *options,
                                           device **opened, keel_error *err) {
    device_info info;
    size_t count;
    TRY(owner->enumerate(NULL, &info, 1, &count, err));
    return owner->open(&info, options, opened, err);
}
