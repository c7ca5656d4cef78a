/* A file with no name, which goes when it is closed or its process ends. */
#pragma once

#include "os/handle.h"

typedef struct {
    os_handle handle;
    const char *beside; /* borrowed; the errors name it */
} scratch_file;

/* In the folder of `beside`, which need not exist itself. */
keel_status scratch_open(const char *beside, scratch_file *file, keel_error *err);
void scratch_close(scratch_file *file);

keel_status scratch_write(scratch_file *file, uint64_t offset, const void *data, size_t size,
                          keel_error *err);
keel_status scratch_read(scratch_file *file, uint64_t offset, void *data, size_t size,
                         keel_error *err);

/* Bytes that this user can still write on its disk; UINT64_MAX if the system does not say. */
uint64_t scratch_free_space(const scratch_file *file);
