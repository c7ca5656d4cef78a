#include "device/devices.h"

#include <string.h>

#include "api/boundary.h"
#include "base/alloc.h"

struct keel_device_list {
    device_report *reports; /* which hold the devices' strings */
    keel_device *devices;
    size_t count;
};

static keel_status fill_list(keel_device_list *list, const keel_probe_options *options,
                             keel_error *err) {
    device_request request = {.helper = options->helper,
                              .progress = {options->progress, options->progress_user}};
    TRY(devices_report(&request, &list->reports, &list->count, err));
    list->devices = NEW_ARRAY(keel_device, list->count);
    if (!list->devices) return FAIL_MEMORY(err, "the list of devices");
    for (size_t i = 0; i < list->count; i++) {
        const device_report *report = &list->reports[i];
        const device_info *info = &report->info;
        list->devices[i] = (keel_device){.name = info->name,
                                         .description = info->description[0] ? info->description
                                                                             : info->driver.name,
                                         .kind = report->kind,
                                         .reason = report->why.cause,
                                         .remedy = report->why.remedy,
                                         .total_bytes = info->total_bytes,
                                         .free_bytes = info->free_bytes,
                                         .is_usable = report->is_usable,
                                         .is_chosen = strcmp(report->verdict, "chosen") == 0};
    }
    return KEEL_OK;
}

keel_status keel_devices_probe(const keel_probe_options *options, keel_device_list **list,
                               keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(list, err);
    *list = NULL;
    keel_probe_options own;
    TRY(COPY_SIZED(keel_probe_options, &own, options, progress_user, err));
    keel_device_list *made = NEW(keel_device_list);
    if (!made) return FAIL_MEMORY(err, "the list of devices");
    keel_status status = fill_list(made, &own, err);
    if (status == KEEL_OK)
        *list = made;
    else
        keel_devices_free(made);
    return status;
}

void keel_devices_free(keel_device_list *list) {
    if (!list) return;
    mem_free(list->reports);
    mem_free(list->devices);
    mem_free(list);
}

const keel_device *keel_devices_get(const keel_device_list *list, size_t index) {
    return list && index < list->count ? &list->devices[index] : NULL;
}
