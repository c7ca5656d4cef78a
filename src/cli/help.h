#pragma once

#include "base/strbuf.h"
#include "cli/flags.h"

void print_overview(void);
void print_command_help(const command *chosen);

static inline bool flag_is_listed(const flag *row, const command *chosen) {
    return row->commands & chosen->bit;
}

/* Appends "-c, --ctx-size N" to `names`, and its help, choices and default to `text`. */
void describe_flag(const flag *row, strbuf *names, strbuf *text);
