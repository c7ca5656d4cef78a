#include "music/systems.h"

#include "music/acestep/acestep.h"

const music_system *const music_systems[] = {&acestep_system, NULL};
