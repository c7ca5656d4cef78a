/* Whether this user can open a device, found by trying. */
#pragma once

typedef enum {
    DEVICE_FILE_OPENS,
    DEVICE_FILE_ABSENT,
    DEVICE_FILE_DENIED,   /* by its mode: the user is not in its group */
    DEVICE_FILE_WITHHELD, /* by a container's or a service's device rules */
    DEVICE_FILE_BROKEN,   /* its driver refuses */
} device_file_state;

/* Opens it for reading and writing, and closes it. A plain file may stand for a device: one whose
 * mode lets nobody do both is denied even to root. `group` may be NULL; it gets the number of the
 * group that owns the file, or -1. */
device_file_state device_file_try(const char *path, long *group);
