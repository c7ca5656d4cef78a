/* Qwen2 and Qwen2.5. Their queries, keys and values have biases, as any projection may. */
#include "model/architectures.h"

void qwen2_setup(key_reader *keys, model_config *config) {
    (void)keys;
    config->pairing = ROPE_HALVES;
}
