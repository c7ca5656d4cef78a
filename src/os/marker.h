/* A marker is a file that tells a later process that this one died while the marker was raised. */
#pragma once

#include "base/strbuf.h"

typedef struct marker marker;

/* It starts lowered. NULL if it cannot be made; the next two take NULL, and do nothing. */
marker *marker_create(const char *folder, const char *note);
void marker_set(const marker *m, bool raised);
void marker_remove(marker *m);

/* Withdraws all of this process's markers, when the user ends it. Safe in a signal handler. */
void markers_withdraw(void);

/* Removes the markers of processes that have ended. Appends the note of each that was raised,
 * ending in NUL. */
void markers_collect(const char *folder, strbuf *notes);
