/* The table of architectures. Each is the decoder in forward.c, with its own settings. */
#pragma once

#include "model/config.h"

/* Its general.architecture, and the function in its file. */
#define EACH_ARCHITECTURE(X)  \
    X("gemma3", gemma3_setup) \
    X("llama", llama_setup)   \
    X("qwen2", qwen2_setup)   \
    X("qwen3", qwen3_setup)   \
    X("qwen3moe", qwen3moe_setup)

/* Adjusts a config that holds the keys common to all architectures. */
typedef void architecture_setup(key_reader *keys, model_config *config);

#define DECLARE_SETUP(name, setup) architecture_setup setup;
EACH_ARCHITECTURE(DECLARE_SETUP)

typedef struct {
    const char *name;
    architecture_setup *setup;
} architecture;

/* Fails for a file that is not a language model that keel runs, saying what it is. */
keel_status model_architecture(const gguf_file *file, const architecture **found, keel_error *err);
