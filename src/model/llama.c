/* Llama 2 and 3, Mistral and Mixtral. */
#include "model/architectures.h"

keel_status llama_setup(const gguf_file *file, model_config *config, keel_error *err) {
    /* Converters reorder the rows of the query and key matrices to suit this. */
    config->pairing = ROPE_NEIGHBOURS;
    config->rope[POOL_FULL].divisors = "rope_freqs.weight";
    return config_read_experts(file, config, false, err);
}
