#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/strings.h"

PRINTF_LIKE(3, 0)
static void format_printable(char *out, size_t size, const char *format, va_list values) {
    vsnprintf(out, size, format, values);
    make_printable(out);
}

void error_set(keel_error *err, keel_status status, const char *remedy, const char *format, ...) {
    /* The arguments may point into *err. */
    keel_error fresh = {.status = status};
    va_list values;
    va_start(values, format);
    format_printable(fresh.cause, sizeof fresh.cause, format, values);
    va_end(values);
    error_remedy(&fresh, "%s", remedy);
    *err = fresh;
}

void error_remedy(keel_error *err, const char *format, ...) {
    char remedy[sizeof err->remedy] = "";
    va_list values;
    va_start(values, format);
    format_printable(remedy, sizeof remedy, format, values);
    va_end(values);
    memcpy(err->remedy, remedy, sizeof remedy);
}

void error_prefix(keel_error *err, const char *format, ...) {
    char context[sizeof err->cause / 2];
    va_list values;
    va_start(values, format);
    format_printable(context, sizeof context, format, values);
    va_end(values);
    error_set(err, err->status, err->remedy, "%s: %s", context, err->cause);
}
