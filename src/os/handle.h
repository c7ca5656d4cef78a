/* Open files, for the code of this folder. A function that returns false has set errno. */
#pragma once

#include "base/error.h"

/* A descriptor or a HANDLE. Outside this folder it is only stored and passed on. */
typedef intptr_t os_handle;
#define NO_HANDLE ((os_handle)-1)

/* For reading and writing. It makes the file if need be, and follows no link. */
bool handle_open(const char *path, os_handle *opened);
void handle_close(os_handle file); /* NO_HANDLE does nothing */

/* `path` is for the error. */
keel_status handle_write_at(os_handle file, const char *path, uint64_t offset, const void *data,
                            size_t size, keel_error *err);

/* `got` is less than `size` only at the file's end. */
bool handle_read_at(os_handle file, uint64_t offset, void *data, size_t size, size_t *got);

bool handle_size(os_handle file, uint64_t *size);
bool handle_clear(os_handle file);
bool handle_sync(os_handle file);
