#pragma once

#include "os/paths.h"
#include "support/unit.h"

/* Starts a test of something that Windows lacks. */
#define POSIX_ONLY()            \
    do {                        \
        if (!ON_WINDOWS) break; \
        skip();                 \
        return;                 \
    } while (0)
