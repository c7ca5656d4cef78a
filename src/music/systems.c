#include "music/systems.h"

#include "music/acestep/acestep.h"
#include "music/minimax/minimax.h"

const music_system *const music_systems[] = {&acestep_system, &minimax_system, NULL};
