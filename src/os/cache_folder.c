#include "os/cache_folder.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/tree.h"

bool cache_folder(const char *name, char *path, size_t capacity) {
    char usual[PATH_MAX];
    const char *root = getenv("KEEL_CACHE"), *below = "";
    if (!root || !*root) {
        root = user_cache_folder(usual, sizeof usual) ? usual : NULL;
        below = "/keel";
    }
    if (root && (size_t)snprintf(path, capacity, "%s%s/%s", root, below, name) < capacity)
        return true;
    path[0] = '\0';
    return false;
}
