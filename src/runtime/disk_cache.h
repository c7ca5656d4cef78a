/* A prompt cache that outlives the process: a file for each full page, and for some snapshots.
 *
 * A file's name is a digest of the model's file, the engine's arithmetic, the scope's key, and all
 * the tokens up to the page's end. A file that is missing or damaged is only computed again. */
#pragma once

#include "runtime/engine.h"

typedef struct {
    const char *folder;
    uint64_t size; /* the most bytes of its files, of all models together */
    /* The secret that a scope other than zero stands for, such as an API key. Without one, that
     * scope's work stays in memory. The function may be NULL. */
    slice (*key_of)(const void *user, uint32_t scope);
    const void *user;
} disk_cache_options;

typedef struct disk_cache disk_cache;

/* For an engine that has run nothing. From then on it saves and restores by itself. If a file
 * cannot be written, it warns, and writes no more. */
keel_status disk_cache_open(engine *e, const disk_cache_options *options, disk_cache **opened,
                            keel_error *err);

/* Call it once the engine takes no more steps. NULL does nothing. */
void disk_cache_close(disk_cache *cache);
