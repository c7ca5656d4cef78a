#include "os/device_file.h"

#include "os/file.h"

/* Only a copy of a Linux machine has any. */
device_file_state device_file_try(const char *path, long *group) {
    if (group) *group = -1;
    return file_exists(path) ? DEVICE_FILE_OPENS : DEVICE_FILE_ABSENT;
}
