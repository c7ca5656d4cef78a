#include "support/devices.h"

#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"
#include "base/strings.h"
#include "device/devices.h"
#include "device/probe/survey.h"
#include "support/lavapipe.h"
#include "support/unit.h"

static const char *one_tier(size_t index) {
    return index ? NULL : "";
}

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

/* A program that looks for a GPU by name is its own helper. glibc gives it main's arguments. */
__attribute__((constructor)) static void serve_probe(int argc, char **argv) {
    keel_error err;
    if (getenv("KEEL_TEST_DEVICE") && argc == 2 && strcmp(argv[1], PROBE_ARGUMENT) == 0)
        exit(devices_serve_probe(&err) != KEEL_OK);
}

static device *open_named(const char *setting) {
    slice name = {setting, strcspn(setting, ":")};
    device_options options = {.variant = setting[name.size] ? setting + name.size + 1 : NULL};
    if (slice_is(name, "lavapipe")) return open_lavapipe(options);

    keel_error err;
    static device_info found[MAX_CANDIDATES];
    size_t count, i = 0;
    CHECK_OK(devices_list(&(device_request){.helper = own_program()}, found, COUNT_OF(found),
                          &count, &err));
    while (i < count && !slice_is(name, found[i].name)) i++;
    CHECK_THAT(i < count, "there is no device named %.*s here", SLICE_SHOWN(name));
    static cache_folders cache;
    cache = cache_locate();
    options.cache_folder = cache.kernels.text;
    device *dev;
    CHECK_OK(found[i].backend->open(&found[i], &options, &dev, &err));
    return dev;
}

device *open_listed_device(size_t index, int threads) {
    const char *named = getenv("KEEL_TEST_DEVICE");
    if (named && index) return index > 1 ? NULL : open_named(named);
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
    static bool all_opened;
    if (!listed[0]) {
        for (size_t i = 0; (listed[i] = open_listed_device(i, 2)); i++)
            CHECK(i + 1 < COUNT_OF(listed));
        atexit(close_listed);
        all_opened = true;
    }
    CHECK_THAT(all_opened, "a device failed to open in an earlier test");
    return listed[index];
}
