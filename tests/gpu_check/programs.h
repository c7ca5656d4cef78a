/* Other programs that a job runs. They print into its output, and end when it does. */
#pragma once

#include "base/error.h"

/* The keel that came with this program. */
const char *keel_program(void);

/* `words` start with the program, and end with NULL. Its standard error goes to `errors`. */
keel_status program_start(const char *const *words, int errors, int *id, keel_error *err);

/* Fails unless it exits with status 0. */
keel_status program_wait(int id, const char *name, keel_error *err);

keel_status program_run(const char *const *words, keel_error *err);
