/* Files that only this user can read, for a cache of users' text. They are not flushed to disk, so
 * their readers must check them. */
#pragma once

#include "os/handle.h"

/* Makes a folder that others cannot enter, with any that lead to it, unless it is there. Fails if
 * this user cannot write in it. */
keel_status private_folder_make(const char *path, keel_error *err);

typedef struct {
    os_handle handle;
    const char *path; /* borrowed */
    uint64_t offset;
} private_file;

/* It takes the place of any file or link with that name. */
keel_status private_file_create(const char *path, private_file *file, keel_error *err);
keel_status private_file_write(private_file *file, const void *data, size_t size, keel_error *err);

/* False unless it is a plain file that this user owns. */
bool private_file_open(const char *path, private_file *file);
bool private_file_read(private_file *file, void *data, size_t size);

void private_file_close(private_file *file);

/* Sets the time of a file's last change, in seconds since 1970. False if there is no such file. */
bool file_set_modified(const char *path, int64_t seconds);
