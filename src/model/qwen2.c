/* Qwen2 and Qwen2.5. Their queries, keys and values have biases, as any projection may. */
#include "model/architectures.h"

keel_status qwen2_setup(const gguf_file *file, model_config *config, keel_error *err) {
    (void)file, (void)err;
    config->pairing = ROPE_HALVES;
    return KEEL_OK;
}
