/* The standard streams, and the signals that a front end meets. The library calls none of this. */
#pragma once

#include <stdio.h>

#include "base/strbuf.h"

bool is_terminal(FILE *stream);

/* Whether standard input is a pipe, a socket or a file: not a terminal, /dev/null or closed. */
bool stdin_is_redirected(void);

/* 80 if unknown. */
int terminal_columns(FILE *stream);

/* Makes the C library's wide characters those of UTF-8, for a line editor. */
void terminal_use_utf8(void);

/* On Windows, whose console edits lines itself: appends one, with its newline. False at the end of
 * input, or after Ctrl-C. */
bool console_read_line(strbuf *line);

/* Also on Windows: whether keys wait to be read. */
bool console_has_typed_text(void);

/* Whether an errno from a write means that the reader has gone. */
bool is_broken_pipe(int code);

/* main's arguments. NULL if out of memory. */
char **arguments_as_utf8(char **given);

/* On Windows, makes the streams binary, and the console UTF-8. Elsewhere it fills the place of a
 * standard stream that is closed. A file would otherwise take it, and get what is printed. */
void streams_prepare(void);

/* Makes a closed pipe and a file size limit fail the write, not end the process, and makes a fault
 * in a mapped file print `fault_message` and exit with status 1. Ctrl-C and requests to
 * terminate withdraw the process's markers before they end it. */
void signals_prepare(const char *fault_message);

/* Between these calls, Ctrl-C and requests to terminate are only recorded, and cut short a read or
 * a write that is waiting. The pairs nest. */
void interrupts_hold(void);
void interrupts_release(void);

bool interrupt_pending(void);

/* Forgets a recorded Ctrl-C, but not a request to terminate. True if nothing is left pending. */
bool interrupt_dismiss(void);

/* Forgets either kind, once it has been acted on. */
void interrupts_forget(void);

/* Each ends the process by the signal, so that a shell's loop or pipeline sees why. */
_Noreturn void end_as_interrupted(void);
_Noreturn void end_as_broken_pipe(void);
