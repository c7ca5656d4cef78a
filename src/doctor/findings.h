/* What the doctor has found. Start from {0}. A failed allocation is sticky: check `failed` once.
 * All text is made printable as it comes in. */
#pragma once

#include "doctor/scan.h"

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_INFO } severity;

typedef struct {
    const char *id; /* docs/guides/doctor.md lists them */
    severity level;
    strbuf summary;  /* the cause, in one line */
    strbuf evidence; /* lines */
    strbuf fix;      /* lines of shell: each way out is a comment, and most have a command */
} finding;

typedef struct {
    finding *items;
    size_t count, capacity;
    finding *open; /* the one that evidence and fixes go to; NULL drops them */
    bool failed;
} findings;

/* Opens a finding. One that repeats an earlier one's id and summary is dropped. */
void found(findings *list, severity level, const char *id, const char *format, ...)
    PRINTF_LIKE(4, 5);
void evidence(findings *list, const char *format, ...) PRINTF_LIKE(2, 3);

/* Ways out, the safest first. Text from outside may reach these only through shell_word. */
void advise(findings *list, const char *format, ...) PRINTF_LIKE(2, 3);
void command(findings *list, const char *format, ...) PRINTF_LIKE(2, 3);

/* Opens the first error with that id again, to add to it. False if there is none. */
bool reopen_error(findings *list, const char *id);

size_t count_findings(const findings *list, severity level);
void findings_free(findings *list);

typedef struct {
    char text[1024];
} shell_text;

/* `text` as one word of a command, in quotes if it has spaces. If any of it means something else to
 * a shell, or it is too long, the result is `placeholder`. */
shell_text shell_word(slice text, const char *placeholder);

/* Appends `text` with '?' for all that is not UTF-8, or could drive a terminal or reorder a line.
 */
void append_printable(strbuf *out, slice text);
