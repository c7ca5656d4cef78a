/* Errors are values: a function returns a status and fills the caller's keel_error.
 * A cause and a remedy start in lower case and have no full stop. */
#pragma once

#include "base/common.h"
#include "keel.h"

#define REMEDY_REPORT "this is a fault in keel: please report it, with the command that led to it"

/* Control characters become '?', so that a name read from a file cannot drive the terminal. */
void error_set(keel_error *err, keel_status status, const char *remedy, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* Replaces the remedy, for one that holds figures or names. */
void error_remedy(keel_error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Puts "context: " before the cause. */
void error_prefix(keel_error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* return FAIL(err, KEEL_ERROR_FORMAT, "download it again", "%s is empty", path); */
#define FAIL(err, status, remedy, ...) (error_set(err, status, remedy, __VA_ARGS__), (status))

#define FAIL_MEMORY(err, what)                                                                  \
    FAIL(err, KEEL_ERROR_MEMORY, "close other programs to free memory", "out of memory for %s", \
         what)

/* Returns the status of a call that fails. */
#define TRY(call)                                     \
    do {                                              \
        keel_status try_status = (call);              \
        if (try_status != KEEL_OK) return try_status; \
    } while (0)
