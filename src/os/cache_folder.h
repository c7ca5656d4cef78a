/* Where keel keeps what it can make again: KEEL_CACHE, or else keel/ in the user's cache. */
#pragma once

#include "base/common.h"

/* Gives the path of the subfolder `name`, which need not exist. False, with `path` empty, if the
 * user has no home or the path does not fit. */
bool cache_folder(const char *name, char *path, size_t capacity);
