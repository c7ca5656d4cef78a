/* Watches a driver inside keel's own process, where no child can shield it. */
#pragma once

#include "device/probe/cache.h"

/* Opens a device whose every call into its driver leaves a marker for as long as it lasts. If a
 * call finds the device broken, the cached passes are forgotten. */
keel_status guard_open(const candidate *proven, const cache_folders *cache, const char *helper,
                       device **opened, keel_error *err);

/* If a keel has died in such a call, this warns of it and forgets the cached passes. */
void guard_report_deaths(const cache_folders *cache);
