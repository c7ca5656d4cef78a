/* What -hf names: OWNER/REPO[:QUANT], or an address that was copied from the Hub. */
#pragma once

#include "base/error.h"

enum { HUB_NAME_LIMIT = 96, HUB_PATH_LIMIT = 1024 };

#define MAIN_BRANCH "main"

/* Every part but `quant` is safe to put in a path. */
typedef struct {
    char owner[HUB_NAME_LIMIT + 1], name[HUB_NAME_LIMIT + 1];
    char revision[HUB_NAME_LIMIT + 1]; /* a branch, a tag or a commit */
    char path[HUB_PATH_LIMIT + 2];     /* a file, a folder with '/' at its end, or empty */
    const char *quant;                 /* in the text, or NULL */
} hub_address;

/* `mirror` is HF_ENDPOINT, whose addresses count as the Hub's; or NULL. */
keel_status address_parse(const char *text, const char *mirror, hub_address *address,
                          keel_error *err);

/* Relative, of bounded length, with no "..", backslash or control character. */
bool is_safe_path(const char *path);
