/* Runs the probe's children side by side, each under a deadline. */
#pragma once

#include "base/log.h"
#include "device/probe/candidate.h"

typedef struct {
    probe_request request;

    bool passed;
    device_info found[MAX_DRIVER_DEVICES];
    size_t found_count;
    device_speed speed;
    probe_failure failure;
    bool may_be_kernels; /* plainer kernels might not fail so */
    uint64_t suspects;   /* see REPORT_SUSPECT */
} probe_job;

probe_request request_for(probe_task task, const device_info *subject, int variant,
                          const char *kernel_folder);

/* What a driver does is its job's result, and no error. A `helper` that cannot be started, or is
 * not this build of keel, is KEEL_ERROR_DEVICE. No child outlives the call. `count` is at most
 * MAX_PROCESSES. */
keel_status jobs_run(probe_job *jobs, size_t count, const char *helper, progress_handler progress,
                     keel_error *err);
