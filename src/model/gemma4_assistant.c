/* Gemma 4's MTP block, which is a file of its own: a few narrow layers that have only queries, and
 * attend to the caches of the model. */
#include "model/gemma4.h"

enum { MODEL_WIDTH = OWN_SIDE, TWO_MODEL_WIDTHS };

static const tensor_info tensors[] = {
    {ONCE, "token_embd", NULL, {VOCABULARY, WIDTH}, 0}, /* only the head */
    {ONCE, "output_norm", NULL, {WIDTH}, 0},
    {ONCE, "rope_freqs", NULL, {HEAD_PAIRS}, ROPE_DIVISORS},
    {ONCE, "nextn.pre_projection", NULL, {WIDTH, TWO_MODEL_WIDTHS}, 0},
    {ONCE, "nextn.post_projection", NULL, {MODEL_WIDTH, WIDTH}, 0},
    {LAYER, "attn_norm", NULL, {WIDTH}, 0},
    {LAYER, "attn_q", NULL, {QUERIES, WIDTH}, 0},
    {LAYER, "attn_q_norm", NULL, {HEAD}, 0},
    {LAYER, "attn_output", NULL, {WIDTH, QUERIES}, 0},
    {LAYER, "post_attention_norm", NULL, {WIDTH}, 0},
    {LAYER, "ffn_norm", NULL, {WIDTH}, 0},
    {LAYER, "ffn_gate", NULL, {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", NULL, {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", NULL, {WIDTH, FFN}, 0},
    {LAYER, "post_ffw_norm", NULL, {WIDTH}, 0},
    {LAYER, "layer_output_scale", NULL, {ONE}, 0},
    {0},
};

static size_t side(const model_config *config, const layer_config *layer, int which) {
    (void)layer;
    return (size_t)config->info.mtp.hidden_width * (which == MODEL_WIDTH ? 1 : 2);
}

static void configure(key_reader *keys, model_config *config) {
    gemma4_configure(keys, config);
    config->info.mtp.hidden_width = key_uint(keys, "embedding_length_out", 1, MAX_WIDTH);
    if (config->per_layer_width) key_unsupported(keys, "embedding_length_per_layer_input");
    if (config->info.experts) key_unsupported(keys, "expert_count");
    config->sharing_layers = 0;
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++)
        each->cache_back = OTHER_MODELS_CACHE;
}

/* x is a token's embedding in the model, and then the hidden state before it. */
static value_id start(decoder *d, value_id x) {
    network_require(d->net, "rope_freqs.weight");
    return decoder_linear(d, "nextn.pre_projection", x);
}

static value_id finish(decoder *d, value_id normed) {
    return decoder_linear(d, "nextn.post_projection", normed);
}

const architecture gemma4_assistant_architecture = {
    .name = "gemma4-assistant",
    .assists = &gemma4_architecture,
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_GELU_TANH,
    .configure = configure,
    .side = side,
    .start = start,
    .layer = gemma4_layer,
    .finish = finish,
};
