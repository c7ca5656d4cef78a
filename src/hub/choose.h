/* Which of a repository's files make the model that was asked for. */
#pragma once

#include "hub/file_names.h"

/* One of these is set. */
typedef struct {
    const hub_file *gguf; /* of a split model, the first shard */
    const char *type;     /* to convert the wanted files to */
    const hub_set *set;
} hub_choice;

/* Marks the files in a sorted listing as wanted. `quant` and `file` may be NULL. A `file` that
 * ends in '/' is a folder to choose in. */
keel_status choose_files(hub_listing *listing, const char *quant, const char *file,
                         hub_choice *choice, keel_error *err);

keel_status choose_set(hub_listing *listing, const char *quant, const hub_set *sets,
                       hub_choice *choice, keel_error *err);
