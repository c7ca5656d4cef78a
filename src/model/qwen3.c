/* Qwen3: Qwen2, with each head of the queries and keys normalized. */
#include "model/architectures.h"

void qwen3_setup(key_reader *keys, model_config *config) {
    config->head_norms = true;
    qwen2_setup(keys, config);
}
