/* Qwen3: Qwen2, with each head of the queries and keys normalized. */
#include "model/architectures.h"

keel_status qwen3_setup(const gguf_file *file, model_config *config, keel_error *err) {
    config->head_norms = true;
    return qwen2_setup(file, config, err);
}
