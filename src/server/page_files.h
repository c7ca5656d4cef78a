/* The files under src/server/page. cmake/page.cmake writes the table. */
#pragma once

#include "base/strings.h"

typedef struct {
    const char *path; /* NULL in the last row */
    const char *start, *end;
} embedded_file;

extern const embedded_file page_files[];
