#include "device/probe/child.h"

#include <string.h>

#include "device/devices.h"
#include "device/probe/trials.h"
#include "os/library.h"
#include "os/process.h"

static void send_report(probe_report report) {
    parent_send(&report, sizeof report);
}

static void enter(probe_stage stage) {
    send_report((probe_report){REPORT_STAGE, .stage = stage});
}

static void suspect(uint64_t ops) {
    send_report((probe_report){REPORT_SUSPECT, .ops = ops});
}

/* A library that will not load is left to the back end, which knows the remedy. */
static keel_status list_devices(const backend *owner, const driver_info *driver, keel_error *err) {
    library *loaded;
    if (library_open(driver->library, "", &loaded, err) == KEEL_OK) enter(STAGE_ENUMERATE);
    device_info found[MAX_DRIVER_DEVICES];
    size_t count;
    TRY(owner->enumerate(driver, found, COUNT_OF(found), &count, err));
    for (size_t i = 0; i < count; i++)
        send_report((probe_report){REPORT_DEVICE, .device = found[i]});
    return KEEL_OK;
}

static keel_status prove(const device_info *info, device *dev, device *reference, keel_error *err) {
    dev->info.wrong_ops = info->wrong_ops;
    TRY(trial_prove(dev, reference, enter, err));
    TRY(trial_families(dev, reference, enter, suspect, err));
    if (info->first_is_persistent) TRY(trial_replay(dev, STAGE_RUN, enter, err));
    return info->uses_graphs ? trial_replay(dev, STAGE_REPLAY, enter, err) : KEEL_OK;
}

static keel_status measure(const device_info *info, device *dev, device *cpu, device_speed *speed,
                           keel_error *err) {
    if (cpu || !info->first_is_persistent) TRY(trial_measure(dev, cpu, enter, speed, err));
    return info->first_is_persistent ? trial_generate(dev, enter, &speed->cost, err) : KEEL_OK;
}

static keel_status try_device(const registry *backends, const probe_request *request,
                              device_speed *speed, keel_error *err) {
    const device_info *info = &request->subject;
    device_options options = options_for(info, request->variant, request->kernel_folder);
    bool proving = request->task == TASK_PROVE;
    device *dev = NULL, *rival = NULL;
    enter(STAGE_ALLOCATE);
    keel_status status = KEEL_OK;
    if (proving || info->kind == DEVICE_INTEGRATED)
        status = open_only_device(proving ? backends->reference : backends->cpu,
                                  &(device_options){0}, &rival, err);
    if (status == KEEL_OK) status = info->backend->open(info, &options, &dev, err);
    if (status == KEEL_OK)
        status = proving ? prove(info, dev, rival, err) : measure(info, dev, rival, speed, err);
    /* After a failure, closing might crash and hide its cause. */
    TRY(status);
    enter(STAGE_CLOSE);
    device_close(dev);
    device_close(rival);
    return KEEL_OK;
}

static const backend *find_backend(const registry *backends, const char *name) {
    const backend *const *each = backends->with_drivers;
    while (*each && strcmp((*each)->name, name) != 0) each++;
    return *each;
}

keel_status probe_child_main(const registry *backends, keel_error *err) {
    probe_request request;
    if (!parent_attach(&request, sizeof request) ||
        strcmp(request.dialect.text, own_dialect().text) != 0 ||
        !(request.subject.backend = find_backend(backends, request.backend)))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "run `keel devices` instead",
                    "%s serves only this build of keel", PROBE_ARGUMENT);
    enter(STAGE_LOAD);
    device_speed speed = {0};
    keel_status status = request.task == TASK_LIST
                             ? list_devices(request.subject.backend, &request.subject.driver, err)
                             : try_device(backends, &request, &speed, err);
    send_report(status == KEEL_OK ? (probe_report){REPORT_PASSED, .speed = speed}
                                  : (probe_report){REPORT_FAILED, .error = *err});
    return KEEL_OK;
}
