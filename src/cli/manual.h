#pragma once

/* The manual page, in roff, from the tables of commands and flags. */
void print_manual(void);
