#include "support/devices.h"

#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"
#include "support/lavapipe.h"
#include "support/unit.h"

static const char *one_tier(size_t index) {
    return index ? NULL : "";
}

/* A new back end gets a row here, and with it the whole conformance suite. */
static const struct {
    const backend *owner;
    const char *(*tier_name)(size_t index);
} backends[] = {
    {&reference_backend, one_tier},
    {&cpu_backend, cpu_tier_name},
};

device *open_device(const backend *owner, device_options options) {
    keel_error err;
    device_info info;
    size_t count;
    device *dev;
    CHECK_OK(owner->enumerate(NULL, &info, 1, &count, &err));
    CHECK(count == 1);
    CHECK_OK(owner->open(&info, &options, &dev, &err));
    return dev;
}

void close_device(device *dev) {
    dev->info.backend->close(dev);
}

device *open_listed_device(size_t index, int threads) {
    const char *variant = getenv("KEEL_TEST_VULKAN");
    if (variant && index)
        return index > 1 ? NULL : open_lavapipe((device_options){.variant = variant});
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        const char *name;
        for (size_t tier = 0; (name = backends[i].tier_name(tier)); tier++)
            if (index-- == 0)
                return open_device(backends[i].owner,
                                   (device_options){.threads = threads, .instruction_cap = name});
    }
    return NULL;
}

static device *listed[32];

static void close_listed(void) {
    for (size_t i = 0; listed[i]; i++) close_device(listed[i]);
}

device *listed_device(size_t index) {
    if (!listed[0]) {
        for (size_t i = 0; (listed[i] = open_listed_device(i, 2)); i++)
            CHECK(i + 1 < COUNT_OF(listed));
        atexit(close_listed);
    }
    return listed[index];
}
