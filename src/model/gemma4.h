/* What Gemma 4's assistant shares with it. */
#pragma once

#include "model/architectures.h"

void gemma4_configure(key_reader *keys, model_config *config);
value_id gemma4_layer(decoder *d, value_id x);

/* It is no model by itself, and so is not in the list. */
extern const architecture gemma4_assistant_architecture;
