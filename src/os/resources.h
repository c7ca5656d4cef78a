/* How much of the machine this process may use. */
#pragma once

#include "base/common.h"

/* What stands for "/" where keel reads the machine's memory and GPUs. It is "" except in tests. */
const char *system_root(void);

/* Physical cores within the affinity mask, capped by the cgroup's quota. At least 1. */
int usable_cores(void);

/* Bytes that can be taken without swapping or passing a cgroup's limit. File cache counts as free.
 */
uint64_t usable_memory(void);

/* The same, reading proc/ and sys/ under `root` in place of "/". */
int usable_cores_under(const char *root);
uint64_t usable_memory_under(const char *root);
