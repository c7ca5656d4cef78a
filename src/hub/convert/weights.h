/* Maps a checkpoint's tensors to a GGUF's, by its architecture's table. */
#pragma once

#include "hub/convert/config.h"
#include "hub/convert/safetensors.h"
#include "hub/convert/stream.h"

/* What a plan's parts point to, beside the checkpoint. */
typedef struct {
    model_config loaded; /* see config_read_back */
    float divisors[2][MAX_HEAD_SIZE / 2];
} plan_storage;

/* transformers drops the MTP layers when it saves a model, but not their setting. */
bool weights_have_mtp(const checkpoint_config *config, const safetensors *stored);

/* Fails if a tensor is missing or misshapen, or is left over. */
keel_status weights_plan(const checkpoint_config *config, safetensors *stored,
                         plan_storage *storage, tensor_plan *plan, keel_error *err);

/* Fills the keys that checkpoint_copy_array added. */
keel_status weights_fill_arrays(checkpoint_model *stated, safetensors *stored, keel_error *err);
