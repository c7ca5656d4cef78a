/* Scripts that complete keel's commands, flags and choices. Any other word completes as a file. */
#pragma once

void print_bash_completion(void);
void print_zsh_completion(void);
void print_fish_completion(void);
