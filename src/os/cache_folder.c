#include "os/cache_folder.h"

#include <stdio.h>
#include <stdlib.h>

#include "os/tree.h"

bool cache_folder(const char *name, char *path, size_t capacity) {
    const char *root = getenv("KEEL_CACHE"), *below = "";
    if (!root || !*root) {
        root = getenv("XDG_CACHE_HOME");
        below = "/keel";
        /* The XDG rules have a relative path ignored. */
        if (!root || *root != '/') {
            root = home_folder();
            below = "/.cache/keel";
        }
    }
    if (root && (size_t)snprintf(path, capacity, "%s%s/%s", root, below, name) < capacity)
        return true;
    path[0] = '\0';
    return false;
}
