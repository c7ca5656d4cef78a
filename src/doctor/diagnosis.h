#pragma once

#include "doctor/checks/checks.h"
#include "doctor/doctor.h"

struct diagnosis {
    findings found;
    char root[PATH_MAX];
    /* Each is NULL unless it was examined. */
    host_facts *host;
    program *prog;
    log_facts *log;
    bool log_has_failure;
};
