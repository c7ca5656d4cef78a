#pragma once

#include "music/system.h"

/* It ends in NULL. */
extern const music_system *const music_systems[];
