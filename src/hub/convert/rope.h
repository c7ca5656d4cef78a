/* The settings of rotary position embeddings in config.json. */
#pragma once

#include "hub/convert/config.h"

/* The sizes have been read. */
void rope_read(settings_reader *reader, const json_t *json, checkpoint_config *config);

/* Fills in the tensor of a ROPE_DIVISORS row. False if the model has none. */
bool rope_fill_divisors(const checkpoint_rope *rope, const tensor_info *row, size_t pairs,
                        float *divisors);
