/* ACE-Step 1.5, from acestep.cpp's four files. See docs/internals/music-pipelines.md. */
#pragma once

#include "music/system.h"

extern const music_system acestep_system;
