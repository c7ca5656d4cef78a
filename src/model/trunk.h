/* What sets a trunk apart from a whole model: see model_open_trunk. */
#pragma once

#include "model/config.h"

keel_status trunk_setup(const gguf_file *file, const trunk_config *trunk, model_config *config,
                        keel_error *err);

/* transformers' name for one of llama.cpp's, such as "attn_q"; any other stem as it is. */
const char *trunk_stem(const char *stem);

/* Whether a tensor is the embedding table or the head. */
bool is_beside_trunk(slice name);
