#include "music/systems.h"

const music_system *const music_systems[] = {NULL};
