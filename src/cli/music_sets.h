/* The published sets of files that `keel music -hf` can fetch, for hub_get_set. */
#pragma once

#include <jansson.h>

#include "hub/hub.h"
#include "music/music.h"

enum { MUSIC_SETS = 13, ACESTEP_SETS = 5, ACESTEP_FILES = 4 };

/* It points into itself, so it cannot be moved. */
typedef struct {
    hub_set all[MUSIC_SETS + 1];
    const char *files[ACESTEP_SETS][ACESTEP_FILES + 1];
    char named[ACESTEP_FILES][256];
} music_sets;

/* ACE-Step's sets take the files that the request names, and leave out an unused language model. */
void music_sets_for(const json_t *request, music_goal goal, bool no_lm, music_sets *sets);
