#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/strings.h"

static log_handler *current_handler;
static void *current_user;
static _Thread_local bool muted;

void log_set_handler(log_handler *handler, void *user) {
    current_handler = handler;
    current_user = user;
}

void log_mute(bool is_muted) {
    muted = is_muted;
}

void log_line(log_level level, const char *format, ...) {
    if (!current_handler || muted) return;
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    make_printable(line);
    current_handler(current_user, level, line);
}
