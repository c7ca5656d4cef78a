/* The table of architectures. Each is the decoder in forward.c, with its own settings. */
#pragma once

#include "model/config.h"

/* Adjusts a config that holds the keys common to all architectures. */
typedef keel_status architecture_setup(const gguf_file *file, model_config *config,
                                       keel_error *err);

architecture_setup gemma3_setup, llama_setup, qwen2_setup, qwen3_setup, qwen3moe_setup;

typedef struct {
    const char *name; /* the value of general.architecture */
    architecture_setup *setup;
} architecture;

/* Fails for a file that is not a language model that keel runs, saying what it is. */
keel_status model_architecture(const gguf_file *file, const architecture **found, keel_error *err);
