/* Between process.c and each system's own. */
#pragma once

#include "os/process.h"

/* Until one of them may have news. It takes in what they have printed. */
void processes_wait(process *const *children, size_t count, double seconds);

void process_note_output(process *child, const char *text, size_t got);
void process_last_line(const process *child, char *line);
