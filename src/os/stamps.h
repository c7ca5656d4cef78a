/* Stamps: numbers that change when something on this machine does, for keying caches. */
#pragma once

#include "base/common.h"

/* Each returns `stamp` with one more thing mixed in. */
uint64_t stamp_bytes(uint64_t stamp, const void *data, size_t size);
uint64_t stamp_numbers(uint64_t stamp, const int64_t *numbers, size_t count);
uint64_t stamp_text(uint64_t stamp, const char *text);

/* Which file is at `path`, if any, with its size and the time that it was written. */
uint64_t stamp_file(uint64_t stamp, const char *path);

/* It changes with any write to the file, even one that puts the time of writing back. So it also
 * changes with the file's owner, mode or name. */
uint64_t stamp_contents(const char *path);

/* The variables whose names start with one of `prefixes`, which ends in NULL. */
uint64_t stamp_variables(uint64_t stamp, const char *const *prefixes);

/* The system's version, and the variables that steer its search for libraries. */
uint64_t stamp_system(uint64_t stamp);

/* What the system shows of its GPUs, with no driver loaded. */
typedef struct {
    /* It changes when a device comes, goes or changes its permissions, when libraries are
     * installed, and at each boot. */
    uint64_t stamp;
    char node[64];   /* one through which a GPU computes, such as /dev/dri/renderD128; or empty */
    char denied[64]; /* one such that this user may not open; or empty */
} gpu_hardware;

/* `root` stands before each path, and is empty for this machine. */
gpu_hardware gpu_hardware_under(const char *root);
