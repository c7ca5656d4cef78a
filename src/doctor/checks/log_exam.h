/* What the rules for logs share. */
#pragma once

#include "doctor/checks/checks.h"

/* A log's GPUs and variables are made into a host, and its build targets into a program, so that
 * the advice is the same as for real ones. */
typedef struct {
    exam e;
    const log_facts *log;
    host_facts host;
    const logged_gpu *lines[MAX_LOGGED_GPUS + 1]; /* for each of the host's AMD GPUs, or NULL */
    gpu_code code;
    program_file file;
    load_entry entry;
    program_part part;
    size_t first_finding; /* those before it are the host's and the program's */
    bool is_explained;    /* so the end of the run needs no finding of its own */
    bool has_failure;     /* a GPU failed, or was not used */
} log_exam;

static inline bool shows(const log_exam *x, log_sign sign) {
    return x->log->signs[sign].number;
}

void show_line(const log_exam *x, const log_quote *line);

/* Whether the log shows the sign, and not that the program got past it. */
bool is_unresolved(const log_exam *x, log_sign sign);

/* Opens a finding for a sign, or adds the line to one that the host and the program gave. `level`
 * is lowered if the program went on. True if the caller is to add the rest. */
bool report(log_exam *x, log_sign sign, severity level, const char *id, const char *summary);

/* An error whose advice is always the same. `command` may be NULL. */
typedef struct {
    log_sign sign;
    const char *id, *summary, *advice, *command;
} plain_error;

void report_plain_errors(log_exam *x, const plain_error *errors, size_t count);
void advise_checking(findings *out, const char *what);

void check_logged_start(log_exam *x);
void check_logged_run(log_exam *x);

/* These come last: they tell only of what no error explains. */
void check_logged_idleness(log_exam *x);
void check_unexplained(log_exam *x);
