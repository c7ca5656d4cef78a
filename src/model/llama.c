/* Llama 2 and 3, Mistral and Mixtral. */
#include "model/architectures.h"

void llama_setup(key_reader *keys, model_config *config) {
    /* Converters reorder the rows of the query and key matrices to suit this. */
    config->pairing = ROPE_NEIGHBOURS;
    config->rope[POOL_FULL].divisors = config->rope[POOL_WINDOW].divisors = "rope_freqs.weight";
    config_read_experts(keys, config, false);
}
