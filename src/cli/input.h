/* Reads the text that a user gives, however an editor saved it. */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"
#include "cli/options.h"

/* A file always loses its byte order mark, and UTF-16 with one becomes UTF-8. */
enum {
    TEXT_FOR_READING = 1 << 0,  /* it must be valid text, and every line ends in \n */
    TEXT_DROP_NEWLINE = 1 << 1, /* the last one, as llama.cpp's -f does */
    TEXT_ESCAPES = 1 << 2,      /* expand \n and the like, as llama.cpp's -e does */
    TEXT_CORPUS = 1 << 3,       /* it need not fit in a context, so it may be far larger */
};

/* A path, as messages give it. */
const char *input_name(const char *path);

/* Each fills `text`, which starts empty. A path of "-" is standard input. */
keel_status read_text_file(const char *path, unsigned rules, strbuf *text, keel_error *err);
keel_status read_text_argument(const char *argument, unsigned rules, strbuf *text, keel_error *err);

/* TEXT_ESCAPES or nothing: what -e or --no-escape says, or else `by_default`. */
unsigned escape_rule(const cli_options *options, bool by_default);

/* The one text that -p, -f or --stdin gives, or else what is piped in, as a corpus. */
keel_status read_one_text(const prompt_flags *prompt, unsigned rules, strbuf *text,
                          keel_error *err);
