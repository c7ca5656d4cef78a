/* Taking people's and machines' names out of text for a bug report. */
#pragma once

#include "doctor/scan.h"

/* This user's names, home folder and host names, as words. */
void own_names(char *list, size_t capacity);

/* Appends `text` with NAME in place of each of `names`, and of any folder in /home or /Users. */
void append_anonymous(strbuf *out, slice text, const char *names);
