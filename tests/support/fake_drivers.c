#include "support/fake_drivers.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"
#include "device/devices.h"
#include "device/probe/child.h"
#include "os/clock.h"
#include "support/unit.h"

#define CALLS_VARIABLE "FAKE_DRIVER_CALLS"

static backend fake_vulkan, fake_cuda;
static driver_info installed[8];
static size_t installed_count;
static bool is_being_timed; /* only the weights of that trial are so large */

static size_t read_text(const char *path, char *text, size_t capacity) {
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(text, 1, capacity - 1, file) : 0;
    if (file) fclose(file);
    text[size] = '\0';
    return size;
}

static bool does(const driver_info *driver, const char *word) {
    char path[sizeof driver->library + 16], conduct[100];
    snprintf(path, sizeof path, "%s.conduct", driver->library);
    read_text(path, conduct, sizeof conduct);
    const char *way = driver->takes_second_way ? "2:" : "1:";
    for (char *rest = conduct, *each; (each = strsep(&rest, " "));)
        if (strcmp(strncmp(each, way, 2) == 0 ? each + 2 : each, word) == 0) return true;
    return false;
}

static const char *calls_path(void) {
    const char *path = getenv(CALLS_VARIABLE);
    CHECK(path);
    return path;
}

static void count_call(char kind) {
    FILE *file = fopen(calls_path(), "ae");
    CHECK(file);
    fputc(kind, file);
    fclose(file);
}

static fake_calls calls_so_far(void) {
    char calls[4096];
    fake_calls counted = {0};
    for (size_t i = read_text(calls_path(), calls, sizeof calls); i--;)
        ++*(calls[i] == 'l' ? &counted.listed : &counted.opened);
    return counted;
}

fake_calls take_fake_calls(void) {
    fake_calls counted = calls_so_far();
    remove(calls_path());
    return counted;
}

static keel_status list_for(bool cuda, driver_info *found, size_t *count) {
    *count = 0;
    for (size_t i = 0; i < installed_count; i++)
        if (cuda == (strncmp(installed[i].name, "cuda", 4) == 0)) found[(*count)++] = installed[i];
    for (size_t i = 0; i < *count; i++) found[i].has_second_way = does(&found[i], "two-ways");
    return KEEL_OK;
}

static keel_status list_vulkan(driver_info *found, size_t capacity, size_t *count,
                               keel_error *err) {
    (void)capacity, (void)err;
    return list_for(false, found, count);
}

static keel_status list_cuda(driver_info *found, size_t capacity, size_t *count, keel_error *err) {
    (void)capacity, (void)err;
    return list_for(true, found, count);
}

static _Noreturn void hang(void) {
    pid_t child = fork();
    if (child) fprintf(stderr, "noise\n\033[2Jchild %d\n", child);
    for (;;) pause();
}

static keel_status enumerate(const driver_info *driver, device_info *found, size_t capacity,
                             size_t *count, keel_error *err) {
    (void)capacity, (void)err;
    count_call('l');
    if (does(driver, "crash")) abort();
    if (does(driver, "hang")) hang();
    while (does(driver, "meet") && calls_so_far().listed < 2) clock_sleep(0.002);
    *count = !does(driver, "empty");
    *found = (device_info){.description = "fake",
                           .kind = does(driver, "software") ? DEVICE_SOFTWARE : DEVICE_DISCRETE,
                           .variants = {"fast", "plain"},
                           .variant_count = 2,
                           .first_may_be_slower = does(driver, "timed")};
    if (does(driver, "rival"))
        snprintf(found->driver_version, sizeof found->driver_version, "%s", driver->name);
    snprintf(found->uuid, sizeof found->uuid, "%.32s", does(driver, "shared") ? "1" : driver->name);
    if (driver->takes_second_way) snprintf(found->note, sizeof found->note, "second way");
    return KEEL_OK;
}

static keel_status open_fake(const device_info *info, const device_options *options,
                             device **opened, keel_error *err) {
    count_call('o');
    if (does(&info->driver, "fast-crash") && strcmp(options->variant, "fast") == 0) abort();
    if (does(&info->driver, "busy")) return FAIL_MEMORY(err, "a fake device");
    TRY(open_only_device(&cpu_backend, &(device_options){.threads = 1}, opened, err));
    (*opened)->info = *info;
    snprintf((*opened)->info.description, sizeof info->description, "%s", options->variant);
    return KEEL_OK;
}

static keel_status allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err) {
    is_being_timed |= size > 64 * MIB;
    if (does(&dev->info.driver, "die")) raise(SIGKILL);
    if (does(&dev->info.driver, "lose")) return FAIL(err, KEEL_ERROR_DEVICE, "restart", "lost");
    return cpu_backend.allocate(dev, size, buffer, err);
}

static keel_status submit(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err) {
    static const device_program *last;
    const device_info *info = &dev->info;
    if (is_being_timed) {
        char word[sizeof info->description + 8];
        snprintf(word, sizeof word, "slow-%s", info->description);
        clock_sleep(does(&info->driver, word) ? 0.1 : 0.001);
        return KEEL_OK;
    }
    if (does(&dev->info.driver, "stale") && program == last) return KEEL_OK;
    last = program;
    return cpu_backend.submit(dev, program, sizes, err);
}

static keel_status read_back(device *dev, device_memory from, void *to, keel_error *err) {
    TRY(cpu_backend.read(dev, from, to, err));
    float *values = to;
    size_t count = from.size / sizeof *values;
    if (does(&dev->info.driver, "plain-nan") && strcmp(dev->info.description, "plain") == 0)
        values[0] = NAN;
    if (does(&dev->info.driver, "nan")) values[count - 1] = NAN;
    bool drifts = does(&dev->info.driver, "drift") && count < 100;
    for (size_t i = 0; drifts && i < count; i++) values[i] *= 1.1f;
    return KEEL_OK;
}

const registry fake_registry = {&cpu_backend, &reference_backend,
                                (const backend *const[]){&fake_cuda, &fake_vulkan, NULL}};

bool serve_fake_probe(int argc, char **argv) {
    static const char *const prefixes[] = {"FAKE_SETTING", NULL};
    fake_vulkan = cpu_backend;
    fake_vulkan.variable_prefixes = prefixes;
    fake_vulkan.enumerate = enumerate;
    fake_vulkan.open = open_fake;
    fake_vulkan.allocate = allocate;
    fake_vulkan.submit = submit;
    fake_vulkan.read = read_back;
    fake_cuda = fake_vulkan;
    fake_vulkan.has_rival_drivers = true;
    fake_vulkan.name = "vulkan", fake_vulkan.list_drivers = list_vulkan;
    fake_cuda.name = "cuda", fake_cuda.list_drivers = list_cuda;
    keel_error err;
    if (argc != 2 || strcmp(argv[1], PROBE_ARGUMENT) != 0) return false;
    CHECK_OK(probe_child_main(&fake_registry, &err));
    return true;
}

void remove_fake_drivers(void) {
    installed_count = 0;
    setenv(CALLS_VARIABLE, scratch_path("calls").text, 1);
    take_fake_calls();
}

void set_fake_conduct(const char *name, const char *conduct) {
    char file[100];
    snprintf(file, sizeof file, "%s.conduct", name);
    scratch_file(file, conduct, strlen(conduct));
}

void install_fake_driver(const char *name, const char *conduct) {
    CHECK(installed_count < COUNT_OF(installed));
    driver_info *driver = &installed[installed_count++];
    snprintf(driver->name, sizeof driver->name, "%s", name);
    snprintf(driver->library, sizeof driver->library, "%.500s", scratch_file(name, "", 0).text);
    set_fake_conduct(name, conduct);
}
