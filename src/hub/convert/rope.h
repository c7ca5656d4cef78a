/* The settings of rotary position embeddings in config.json. */
#pragma once

#include "hub/convert/config.h"

/* `config` already has its class and sizes. */
void rope_read(settings_reader *reader, const json_t *json, checkpoint_config *config);

/* For Llama 3's scaling: what each of the head_size / 2 frequencies is divided by. */
void rope_frequency_divisors(const checkpoint_rope *rope, uint32_t head_size, float *divisors);
