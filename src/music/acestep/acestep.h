/* ACE-Step 1.5, from acestep.cpp's four files. docs/reference/acestep.md describes the stages. */
#pragma once

#include "music/system.h"

extern const music_system acestep_system;
