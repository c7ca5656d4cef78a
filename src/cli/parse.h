#pragma once

#include "cli/commands.h"

struct flag;

keel_status find_command(const char *name, const command **found, keel_error *err);

/* `words` follow the command's name, end in NULL, and outlive `options`. */
keel_status parse_options(const command *chosen, char *const *words, cli_options *options,
                          keel_error *err);

/* NULL if none of those commands has it. */
const struct flag *find_flag(unsigned command_bits, slice name);

/* Acts on one flag. `text` is its value, or NULL. */
keel_status give_flag(const struct flag *row, slice name, const char *text, cli_options *options,
                      keel_error *err);

/* The error of a command line that cannot be right. */
#define FAIL_USAGE(err, remedy, ...) FAIL(err, KEEL_ERROR_ARGUMENT, remedy, __VA_ARGS__)

/* Whether a flag filled this field of `options`, as opposed to its default. */
bool option_is_given(const cli_options *options, const void *field);

/* Whether this flag was given, in any of its spellings. */
bool flag_is_given(const cli_options *options, const char *spelling);
