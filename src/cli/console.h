/* Results go to standard output, and all else to standard error. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "text/json_values.h"

/* Prints log lines up to `most`. Below LOG_INFO it shows no progress either. */
void console_set_level(log_level most);

/* A failure to write is sticky, and out_flush returns it. On a terminal, control characters other
 * than newline and tab are not passed on, so `text` should not end inside a character. */
void out_write(slice text);
void out_printf(const char *format, ...) PRINTF_LIKE(1, 2);
keel_status out_flush(keel_error *err);

/* Whether the reader of standard output has gone away. */
bool out_is_closed(void);

/* Prints `value` and a newline. NULL, as left by a failed allocation, is an error. */
keel_status out_json(const json_t *value, bool one_line, keel_error *err);

void print_error(const keel_error *err);

/* A bar on a terminal, and otherwise a line now and then. A quick job shows nothing. */
void progress_count(const char *job, size_t done, size_t total, const char *unit);

/* The same for bytes. It cancels the job once an interrupt is pending. */
progress_handler progress_of_bytes(void);

void progress_end(void);
