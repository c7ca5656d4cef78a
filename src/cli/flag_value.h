/* Reads and checks the value of one flag. */
#pragma once

#include "base/strbuf.h"
#include "cli/flags.h"

/* `name` is the flag as it was typed. `text` is NULL for a flag with no value. */
keel_status flag_store(const flag *row, slice name, const char *text, cli_options *options,
                       keel_error *err);

/* Appends "a, b or c". */
void list_choices(const flag_choice *choices, strbuf *out);
