/* A tiny model as a pipeline of two stages in one process. */
#pragma once

#include "support/tiny_model.h"

enum { TINY_LEAST_BATCH = 32 };

typedef void tiny_starter(tiny_model *tiny, engine_options options);

/* As tiny_start. The first stage runs each step as soon as it is sent, and so ahead of the last. */
tiny_starter tiny_start_stages;
