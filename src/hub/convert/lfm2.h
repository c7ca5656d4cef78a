/* The settings that only LFM2's config.json has. */
#pragma once

#include "hub/convert/config.h"

/* `config` already has its class and sizes. */
void lfm2_read(settings_reader *reader, const json_t *json, checkpoint_config *config);
