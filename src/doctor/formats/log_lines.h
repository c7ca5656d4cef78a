/* Turns a log into plain lines, whether it was saved from a terminal or copied from a web page. */
#pragma once

#include "doctor/scan.h"

/* `line` ends in NUL, and is trimmed, with single spaces. Messages that a page ran together come
 * one at a time, with the same `number`. */
typedef void log_line_handler(void *user, slice line, size_t number);

void log_read_lines(slice text, log_line_handler *handle, void *user);
