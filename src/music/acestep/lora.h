/* A LoRA adapter for the diffusion transformer, in a safetensors file as PEFT or ComfyUI saves it.
 * Its terms run beside the transformer's matrices, which stay as they are in the file. */
#pragma once

#include "nn/adapters.h"

#define PEFT_WEIGHTS "adapter_model.safetensors"

typedef struct lora lora;

/* A file named PEFT_WEIGHTS needs PEFT's config beside it. Any tensor that is no part of a plain
 * LoRA is an error. It reads none of the matrices. */
keel_status lora_open(const char *folder, const char *name, float scale, lora **opened,
                      keel_error *err);
void lora_close(lora *l); /* NULL does nothing */

/* For a network's `adapters`. It lasts as long as `l`. */
const adapter *lora_adapter(const lora *l);

/* Once the network is built: fails if the adapter has a matrix that the network did not take. */
keel_status lora_check_taken(const lora *l, keel_error *err);
