#pragma once

#include "music/system.h"

extern const music_system minimax_system;
