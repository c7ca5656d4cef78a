/* How this system writes paths. A '/' parts folders on all of them. */
#pragma once

#include "base/common.h"

#ifdef _WIN32
#define PATH_SEPARATORS "/\\"
#define PATH_LIST_SEPARATOR ';'
#define PROGRAM_SUFFIX ".exe"
#define ON_WINDOWS 1
#else
#define PATH_SEPARATORS "/"
#define PATH_LIST_SEPARATOR ':'
#define PROGRAM_SUFFIX ""
#define ON_WINDOWS 0
#endif

typedef struct {
    char text[4096];
} path_text;

/* A longer result is cut, so callers bound the parts that come from outside. */
path_text format_path(const char *format, ...) PRINTF_LIKE(1, 2);
