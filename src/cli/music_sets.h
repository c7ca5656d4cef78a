#pragma once

#include "hub/hub.h"

/* The published sets of files that `keel music -hf` can fetch, for hub_get_set. */
extern const hub_set music_sets[];
