/* Finds the devices of every driver, and tests those that are wanted, through the cache. */
#pragma once

#include "base/log.h"
#include "device/probe/cache.h"
#include "device/probe/registry.h"
#include "os/process.h"
#include "os/stamps.h"

enum { MAX_DRIVERS = 32, MAX_CANDIDATES = MAX_PROCESSES };

typedef struct {
    const registry *backends;
    const char *helper; /* NULL looks beside the library */
    progress_handler progress;
    gpu_hardware hardware;
    bool is_diagnosis; /* which leaves the cache alone, and gives its own advice */
} survey_settings;

typedef struct {
    survey_settings settings;
    char helper[CACHE_PATH_SIZE];
    cache_folders cache;
    cache_stamps stamps;
    device_info drivers[MAX_DRIVERS]; /* each has only a back end and a driver */
    size_t driver_count;
    candidate candidates[MAX_CANDIDATES]; /* arranged, and named */
    size_t count;
} survey;

/* With `afresh`, no driver's list of devices is taken from the cache. Free it with mem_free. For
 * this and the next, the errors are those of jobs_run. */
keel_status survey_create(const survey_settings *settings, bool afresh, survey **made,
                          keel_error *err);

/* One round of trials for candidates whose verdict is a need; `worked` is false if none has one. A
 * candidate whose kernels fail is left unproven while it has plainer ones. */
keel_status survey_advance(survey *s, bool *worked, keel_error *err);
