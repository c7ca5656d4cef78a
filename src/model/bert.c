/* BERT and XLM-R, and nomic-bert, which rotates its heads and gates its FFN. They are encoders: a
 * token sees the whole text. A LayerNorm follows each residual. */
#include "model/architectures.h"

enum { POSITIONS = OWN_SIDE, TOKEN_TYPES };
enum { MAX_TOKEN_TYPES = 256, ALL_BIASES = QKV_BIAS | OUTPUT_BIAS | FFN_BIAS };

static const tensor_info bert_tensors[] = {
    {ONCE, "token_embd", "embeddings.word_embeddings", {VOCABULARY, WIDTH}, 0},
    {ONCE,
     "token_types",
     "embeddings.token_type_embeddings",
     {TOKEN_TYPES, WIDTH},
     UNQUANTIZED | OPTIONAL},
    {ONCE, "position_embd", "embeddings.position_embeddings", {POSITIONS, WIDTH}, UNQUANTIZED},
    {ONCE, "token_embd_norm", "embeddings.LayerNorm", {WIDTH}, 0},
    {ONCE, "token_embd_norm.bias", "embeddings.LayerNorm.bias", {WIDTH}, WHOLE_NAME},
    {LAYER, "attn_q", "attention.self.query", {QUERIES, WIDTH}, QKV_BIAS},
    {LAYER, "attn_k", "attention.self.key", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_v", "attention.self.value", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_output", "attention.output.dense", {WIDTH, QUERIES}, OUTPUT_BIAS},
    {LAYER, "attn_output_norm", "attention.output.LayerNorm", {WIDTH}, 0},
    {LAYER, "attn_output_norm.bias", "attention.output.LayerNorm.bias", {WIDTH}, WHOLE_NAME},
    {LAYER, "ffn_up", "intermediate.dense", {FFN, WIDTH}, FFN_BIAS},
    {LAYER, "ffn_down", "output.dense", {WIDTH, FFN}, FFN_BIAS},
    {LAYER, "layer_output_norm", "output.LayerNorm", {WIDTH}, 0},
    {LAYER, "layer_output_norm.bias", "output.LayerNorm.bias", {WIDTH}, WHOLE_NAME},
    {0},
};

static const tensor_info nomic_tensors[] = {
    {ONCE, "token_embd", "embeddings.word_embeddings", {VOCABULARY, WIDTH}, 0},
    {ONCE,
     "token_types",
     "embeddings.token_type_embeddings",
     {TOKEN_TYPES, WIDTH},
     UNQUANTIZED | OPTIONAL},
    {ONCE, "token_embd_norm", "emb_ln", {WIDTH}, 0},
    {ONCE, "token_embd_norm.bias", "emb_ln.bias", {WIDTH}, WHOLE_NAME},
    {LAYER, "attn_q", "attn.Wqkv", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "attn.Wqkv", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "attn.Wqkv", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "attn.out_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "attn_output_norm", "norm1", {WIDTH}, 0},
    {LAYER, "attn_output_norm.bias", "norm1.bias", {WIDTH}, WHOLE_NAME},
    {LAYER, "ffn_gate", "mlp.fc12", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.fc11", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.fc2", {WIDTH, FFN}, 0},
    {LAYER, "layer_output_norm", "norm2", {WIDTH}, 0},
    {LAYER, "layer_output_norm.bias", "norm2.bias", {WIDTH}, WHOLE_NAME},
    {0},
};

static const tensor_merge nomic_merges[] = {
    {"attn_qkv", "attn.Wqkv", {"attn_q", "attn_k", "attn_v"}},
    {0},
};

static size_t side(const model_config *config, const layer_config *layer, int which) {
    (void)layer;
    return which == POSITIONS ? config->info.trained_context : config->info.embedding.token_types;
}

static void configure(key_reader *keys, model_config *config) {
    uint32_t *types = &config->info.embedding.token_types;
    if (keys->status == KEEL_OK)
        keys->status =
            gguf_get_uint_or(keys->file, TOKEN_TYPES_KEY, 1, MAX_TOKEN_TYPES, 2, types, keys->err);
}

static value_id norm(decoder *d, const char *name, value_id x) {
    return layer_norm(d->net, name, x, d->config->norm_epsilon);
}

static value_id add_rows(decoder *d, const char *table, size_t rows, value_id ids, value_id x) {
    if (!decoder_has(d, table)) return x;
    value_id matrix =
        network_matrix(d->net, name_with(table, ".weight").text, rows, d->config->info.width);
    return build_add(d->b, build_gather(d->b, matrix, ids), x);
}

static value_id start(decoder *d, value_id x) {
    const model_info *info = &d->config->info;
    x = add_rows(d, "token_types", info->embedding.token_types, d->token_types, x);
    x = add_rows(d, "position_embd", info->trained_context, d->in.positions, x);
    return norm(d, "token_embd_norm", x);
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_rope(d, decoder_qkv(d, x), ROPE_HALVES);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    x = norm(d, "attn_output_norm", build_add(d->b, h, x));

    h = decoder_ffn(d, x);
    return norm(d, "layer_output_norm", build_add(d->b, h, x));
}

static value_id finish(decoder *d, value_id x) {
    (void)d;
    return x;
}

/* Conversion */

static const setting_info bert_settings[] = {
    {"layer_norm_eps", "attention.layer_norm_epsilon", 1e-12, REAL_SETTING, 0},
    {"is_decoder", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static void read_bert(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    (void)stated;
    const char *key = "position_embedding_type";
    if (member(json, key) && !member_is(json, key, "absolute"))
        settings_unsupported(reader, "%s must be absolute", key);
}

/* RoBERTa counts positions from the one after its padding token's. A GGUF lacks those rows. */
enum { SKIPPED_POSITIONS = 2 };

static void read_roberta(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    read_bert(reader, json, stated);
    if (setting_count(reader, json, "pad_token_id", 0, 1) + 1 != SKIPPED_POSITIONS ||
        stated->sizes.context <= SKIPPED_POSITIONS)
        settings_unsupported(reader, "pad_token_id must be 1, and max_position_embeddings above 2");
    stated->sizes.context -= SKIPPED_POSITIONS;
}

static size_t position_row(const model_config *config, const layer_config *layer, size_t place) {
    (void)layer;
    return (place + SKIPPED_POSITIONS) * config->info.width;
}

static void locate_roberta(const tensor_info *row, const model_config *config,
                           const layer_config *layer, tensor_source *source) {
    (void)config;
    (void)layer;
    if (row->shape[0] != POSITIONS) return;
    source->shape.sides[0] += SKIPPED_POSITIONS;
    source->row = position_row;
}

/* The second of two names for a setting is that of Nomic's own code. */
static const setting_info nomic_settings[] = {
    {"layer_norm_eps", "attention.layer_norm_epsilon", 1e-12, REAL_SETTING, 0},
    {"layer_norm_epsilon", "attention.layer_norm_epsilon", 0, REAL_SETTING, 0},
    {"rotary_emb_base", "rope.freq_base", 0, REAL_SETTING, 0},
    {"rotary_emb_fraction", NULL, 1, MUST_BE_ONE, 0},
    {"rotary_emb_interleaved", NULL, false, MUST_BE_FALSE, 0},
    {"causal", NULL, false, MUST_BE_FALSE, 0},
    {"prenorm", NULL, false, MUST_BE_FALSE, 0},
    {"parallel_block", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static void read_nomic(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    model_sizes *sizes = &stated->sizes;
    if (member(json, "activation_function") && !member_is(json, "activation_function", "swiglu"))
        settings_unsupported(reader, "activation_function must be swiglu");
    /* Past the length that it was trained on, Nomic's code stretches the rotations. */
    sizes->context = setting_count(reader, json, "max_trained_positions", 1, sizes->context);
    if (!member(json, "n_embd")) return;
    sizes->width = setting_count(reader, json, "n_embd", 1, sizes->width);
    sizes->ffn_width = setting_count(reader, json, "n_inner", 1, sizes->ffn_width);
    sizes->layers = MIN(setting_count(reader, json, "n_layer", 1, sizes->layers), MAX_LAYERS);
    sizes->heads = sizes->kv_heads = setting_count(reader, json, "n_head", 1, sizes->heads);
    sizes->head_size = sizes->width / sizes->heads;
}

/* clang-format off */
#define BASE_SIZES(tokens, positions)                                                             \
    .sizes = {.vocabulary = (tokens), .width = 768, .ffn_width = 3072, .layers = 12, .heads = 12, \
              .context = (positions)}
#define ENCODER                                                                                   \
    BASE_SIZES(30522, 512), .biases = ALL_BIASES, .settings = bert_settings,                      \
    .activation_name = "gelu", .layer_root = "encoder.layer."
#define BERT .model_type = "bert", ENCODER, .read = read_bert
#define ROBERTA .model_type = "xlm-roberta", ENCODER, .read = read_roberta, .locate = locate_roberta

static const checkpoint_class bert_classes[] = {
    {.name = "BertModel", BERT},
    {.name = "BertForSequenceClassification", BERT},
    {.name = "XLMRobertaModel", ROBERTA},
    {.name = "XLMRobertaForSequenceClassification", ROBERTA},
    {0},
};

static const checkpoint_class nomic_classes[] = {
    {.name = "NomicBertModel", .model_type = "nomic_bert", BASE_SIZES(30528, 2048),
     .rope_base = 1000, .settings = nomic_settings, .layer_root = "encoder.layers.",
     .read = read_nomic},
    {0},
};
/* clang-format on */

const architecture bert_architecture = {
    .name = "bert",
    .tensors = bert_tensors,
    .activation = ACTIVATION_GELU,
    .rotation = ROTATES_NOTHING,
    .is_encoder = true,
    .has_layer_norms = true,
    .configure = configure,
    .side = side,
    .start = start,
    .layer = layer,
    .finish = finish,
    .classes = bert_classes,
};

const architecture nomic_bert_architecture = {
    .name = "nomic-bert",
    .tensors = nomic_tensors,
    .merges = nomic_merges,
    .activation = ACTIVATION_SILU,
    .is_encoder = true,
    .has_layer_norms = true,
    .configure = configure,
    .side = side,
    .start = start,
    .layer = layer,
    .finish = finish,
    .classes = nomic_classes,
};
