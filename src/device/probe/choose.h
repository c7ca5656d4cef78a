/* From the user's request to open devices, or to a list of them all. device/devices.h describes
 * both, and supplies the back ends and the hardware. */
#pragma once

#include "device/devices.h"
#include "device/probe/registry.h"
#include "os/stamps.h"

keel_status choose_devices(const registry *backends, const gpu_hardware *hardware,
                           const device_request *request, device_set *set, keel_error *err);

keel_status report_devices(const registry *backends, const gpu_hardware *hardware,
                           const device_request *request, device_report **reports, size_t *count,
                           keel_error *err);

keel_status examine_devices(const registry *backends, const gpu_hardware *hardware,
                            const device_request *request, device_report **reports, size_t *count,
                            keel_error *err);
