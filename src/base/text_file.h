/* Turns a text file that a user saved into UTF-8. */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"

/* Replaces a file's bytes with its text. A byte order mark is dropped, and UTF-16 that has one is
 * converted. Other bytes stay as they are, valid or not. `name` is for the error, after which the
 * caller still frees `contents`. */
keel_status text_file_decode(const char *name, strbuf *contents, keel_error *err);

/* For UTF-8 that is read in place, such as a request's body. */
slice without_byte_order_mark(slice text);
