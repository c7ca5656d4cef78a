/* Notices that mapped files were written in place, and survives reading one that has shrunk.
 * Renaming, replacing or deleting a file leaves its mapping as it was, and is no change. */
#pragma once

#include "os/file.h"

typedef struct file_watch file_watch;

/* Call it as soon as the file is mapped. `*watch` starts as NULL. False if out of memory. */
bool file_watch_add(file_watch **watch, const char *path, file_map map);
void file_watch_free(file_watch *watch); /* NULL does nothing */

/* Once true, it stays so. Any thread may ask. It costs a system call for each file, and one more.
 */
bool file_watch_saw_change(file_watch *watch);

/* The caller's, and in use from file_guard_enter to file_guard_leave. */
typedef struct file_guard {
    file_watch *watch;
    struct file_guard *next;
} file_guard;

/* Between these, a fault in one of the maps, on any thread, counts as a change and turns that map
 * to zeros. They handle SIGBUS meanwhile, and pass any other on to the handler that was there. */
void file_guard_enter(file_guard *guard, file_watch *watch);
void file_guard_leave(file_guard *guard);
