#include "os/paths.h"

#include <stdarg.h>
#include <stdio.h>

path_text format_path(const char *format, ...) {
    path_text path;
    va_list values;
    va_start(values, format);
    vsnprintf(path.text, sizeof path.text, format, values);
    va_end(values);
    return path;
}
