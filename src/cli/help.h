#pragma once

#include "cli/commands.h"

void print_overview(void);
void print_command_help(const command *chosen);
