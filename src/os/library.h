/* Shared libraries, opened at run time. */
#pragma once

#include "base/error.h"

typedef struct library library;
typedef void library_function(void);

/* `name` is a path, or a file name for the system to look for. A library stays in the process for
 * good, since drivers leave threads and exit handlers behind. Failure is KEEL_ERROR_DEVICE, with
 * the system's reason as its cause and the given remedy. */
keel_status library_open(const char *name, const char *remedy, library **opened, keel_error *err);

/* NULL if it has none by that name. */
library_function *library_find(library *opened, const char *name);

typedef enum {
    LIBRARY_FOUND,
    LIBRARY_MISSING,
    LIBRARY_FOREIGN, /* only a build for another processor is there, such as a 32-bit one */
} library_presence;

/* The file that library_open would load, without loading it. Unless that is found, `path` is a copy
 * of `name`. */
library_presence library_locate(const char *name, char *path, size_t capacity);
