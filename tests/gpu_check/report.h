/* What gpu-check has found so far. It goes to the terminal and to a file as it comes. */
#pragma once

#include "base/error.h"
#include "gpu_check/jobs.h"

typedef struct {
    const char *path;
    bool may_replace; /* the file that is there, as it may once it has written that itself */
    strbuf text;
    size_t shown, failures;
} report;

/* Each line of `text`, indented, but none that starts with one of cmocka's marks of progress. */
void report_lines(report *r, const strbuf *text);

/* Its outcome and its output. */
void report_job(report *r, const check_job *j);

/* Prints what is new, and replaces the file. */
keel_status report_save(report *r, keel_error *err);
