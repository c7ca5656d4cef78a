#include "support/lavapipe.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/vulkan/device.h"
#include "backend/vulkan/vulkan.h"
#include "base/log.h"
#include "base/random.h"
#include "base/strings.h"
#include "support/unit.h"

enum { STATUS_SKIPPED = 77, MAX_DRIVERS = 32 };

static char messages[16384];

static _Noreturn void skip_program(const char *missing) {
    printf("skipped: there is no %s\n", missing);
    exit(STATUS_SKIPPED);
}

device_info find_vulkan_device(const char *driver_prefix) {
    keel_error err;
    static driver_info drivers[MAX_DRIVERS];
    size_t count, devices;
    CHECK_OK(vulkan_backend.list_drivers(drivers, COUNT_OF(drivers), &count, &err));
    for (size_t i = 0; i < count; i++) {
        if (!slice_starts_with(slice_of(drivers[i].name), slice_of(driver_prefix))) continue;
        device_info info;
        CHECK_OK(vulkan_backend.enumerate(&drivers[i], &info, 1, &devices, &err));
        if (devices) return info;
    }
    skip_program("such Vulkan device");
}

static void keep_message(void *user, log_level level, const char *line) {
    (void)user, (void)level;
    size_t used = strlen(messages);
    if (slice_starts_with(slice_of(line), slice_of("Vulkan: ")))
        snprintf(messages + used, sizeof messages - used, "%s\n", line);
}

bool take_layer_messages(const char *words) {
    bool found = strstr(messages, words);
    messages[0] = '\0';
    return found;
}

static void fail_on_messages(void) {
    if (!messages[0]) return;
    fprintf(stderr, "the validation layers were not silent:\n%s\n", messages);
    _exit(1);
}

/* The loader must not bring in this machine's other drivers, or its overlays. */
static void turn_on_layers(const device_info *info) {
    setenv("VK_DRIVER_FILES", info->driver.manifest, 1);
    setenv("NODEVICE_SELECT", "1", 1);
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 1);
    setenv("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT", 1);
    log_set_handler(keep_message, NULL);
    atexit(fail_on_messages);
}

device *open_lavapipe(device_options options) {
    static device_info info;
    if (!info.backend) {
        info = find_vulkan_device("lvp");
        turn_on_layers(&info);
    }
    keel_error err;
    device *dev;
    keel_status status = vulkan_backend.open(&info, &options, &dev, &err);
    if (status == KEEL_ERROR_ARGUMENT) skip_program("such kernel variant");
    CHECK_OK(status);
    vulkan_device *vk = (vulkan_device *)dev;
    if (getenv("KEEL_TEST_WIDE")) vk->shapes = vulkan_shapes(&vk->physical, true);
    return dev;
}

bool in_test_share(void) {
    static uint64_t cases;
    const char *share = getenv("KEEL_TEST_SHARE");
    if (!share) return true;
    char *slash;
    uint64_t index = strtoul(share, &slash, 10);
    CHECK(*slash == '/');
    uint64_t count = strtoul(slash + 1, NULL, 10);
    CHECK(index < count);
    /* Any N cases from a multiple of N go one to each share, in an order that varies, so that no
     * share follows a loop's period. */
    uint64_t number = cases++;
    return (number + mix_bits(number / count) % count) % count == index;
}
