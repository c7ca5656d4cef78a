/* Work in child processes, so that a crash or a hang costs one result and not the run. */
#pragma once

#include "base/strbuf.h"

typedef struct check_job check_job;

struct check_job {
    char label[128];
    int (*run)(const check_job *j); /* in the child; it returns the exit status */
    const void *subject;
    size_t index, share, shares;

    char failure[80]; /* "crashed (Aborted)"; empty if it passed */
    strbuf output;    /* all that it printed; the caller frees it */
    bool had_no_turn;
    double seconds, cpu_seconds;
    int id, log;
};

/* Runs them in order, `at_once` at a time. What has not ended by `deadline` on clock_seconds(), or
 * by Ctrl-C, is killed and has failed. Their output passes through files in `folder`. */
void run_jobs(check_job *jobs, size_t count, size_t at_once, double deadline, const char *folder);
