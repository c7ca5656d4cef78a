/* Qwen3.8-Flash-Next: Qwen3.5 with experts, and three additions. The residual is several streams,
 * which each block mixes and feeds. Attention sees only the blocks of tokens that an indexer picks.
 * One layer adds embeddings of the last few tokens, which the host looks up by their hash. */
#include <math.h>

#include "base/alloc.h"
#include "model/contents.h"
#include "model/qwen35.h"

#define NGRAM_TABLE "per_layer_token_embd"

enum {
    STREAMS = AFTER_QWEN_SIDES,
    ALL_STREAMS, /* their columns */
    MIX_RANK,
    INDEX_QUERIES,
    INDEX_HEAD,
    NGRAM_ROWS,
    NGRAM_ROW,
    /* These are zero outside the layer that has the n-grams. */
    NGRAM_INPUTS,
    NGRAM_STREAMS,
    NGRAM_TAPS,
};

/* clang-format off */
#define MIXER_ROWS(scope, name, source)                                                     \
    {scope, name "_norm", source ".hc_norm", {ALL_STREAMS}, PLUS_ONE},                      \
    {scope, name "_down", source ".input_mix_weight_down", {MIX_RANK, ALL_STREAMS}, 0},     \
    {scope, name "_up", source ".input_mix_weight_up", {ALL_STREAMS, MIX_RANK}, 0}
/* clang-format on */

static const tensor_info tensors[] = {
    QWEN35_ROWS,
    QWEN35_DELTA_ROWS,
    MIXER_ROWS(ONCE, "output_hc", "hyper_connection_mixer"),
    MIXER_ROWS(LAYER, "hc_attn", "attn_hyper_connection"),
    MIXER_ROWS(LAYER, "hc_ffn", "mlp_hyper_connection"),
    {LAYER,
     "hc_attn_inject",
     "attn_hyper_connection.block_inject_weight",
     {STREAMS, ALL_STREAMS},
     0},
    {LAYER, "hc_ffn_inject", "mlp_hyper_connection.block_inject_weight", {STREAMS, ALL_STREAMS}, 0},
    {LAYER,
     "indexer.q_proj",
     "self_attn.indexer.index_qk_proj",
     {INDEX_QUERIES, WIDTH},
     UNQUANTIZED},
    {LAYER, "indexer.k_proj", "self_attn.indexer.index_qk_proj", {INDEX_HEAD, WIDTH}, UNQUANTIZED},
    {LAYER, "indexer.q_norm", "self_attn.indexer.q_layernorm", {INDEX_HEAD}, PLUS_ONE},
    {LAYER, "indexer.k_norm", "self_attn.indexer.k_layernorm", {INDEX_HEAD}, PLUS_ONE},
    {ONCE,
     NGRAM_TABLE,
     "ple_embedding.ngram_embedding",
     {NGRAM_ROWS, NGRAM_ROW},
     LOOKED_UP | SHARDED},
    {LAYER, "ple_key", "ple.key_proj", {ALL_STREAMS, NGRAM_INPUTS}, 0},
    {LAYER, "ple_value", "ple.value_proj", {WIDTH, NGRAM_INPUTS}, 0},
    {LAYER, "ple_norm_key", "ple.norm_key", {NGRAM_STREAMS}, PLUS_ONE},
    {LAYER, "ple_norm_query", "ple.norm_query", {NGRAM_STREAMS}, PLUS_ONE},
    {LAYER, "ple_norm_conv", "ple.norm_conv", {NGRAM_STREAMS}, PLUS_ONE},
    {LAYER, "ple_conv1d", "ple.conv1d", {NGRAM_STREAMS, NGRAM_TAPS}, DEPTHWISE},
    {0},
};

static const tensor_merge merges[] = {
    QWEN35_MERGES,
    {"hc_attn_down_inject", NULL, {"hc_attn_down", "hc_attn_inject"}},
    {"hc_ffn_down_inject", NULL, {"hc_ffn_down", "hc_ffn_inject"}},
    {0},
};

static bool has_ngrams(const model_config *config, const layer_config *layer) {
    return config->ngrams.heads && layer == &config->layers[config->ngrams.layer];
}

static size_t side_size(const model_config *config, const layer_config *layer, int side) {
    size_t all = (size_t)config->streams * config->info.width;
    size_t index_head = layer->kv_heads ? config->indexer.head_size : 0;
    switch (side) {
    case STREAMS:
        return config->streams;
    case ALL_STREAMS:
        return all;
    case MIX_RANK:
        return config->stream_rank;
    case INDEX_QUERIES:
        return config->indexer.heads * index_head;
    case INDEX_HEAD:
        return index_head;
    case NGRAM_ROWS:
        return config->ngrams.rows;
    case NGRAM_ROW:
        return config->ngrams.row_width;
    case NGRAM_INPUTS:
        return has_ngrams(config, layer) ? config->info.lookup.width : 0;
    case NGRAM_STREAMS:
        return has_ngrams(config, layer) ? all : 0;
    case NGRAM_TAPS:
        return config->ngrams.conv_taps;
    default:
        return qwen35_side(config, layer, side);
    }
}

/* The heads for pairs of tokens come first, then those for triples, and so on. An end token hides
 * the tokens before it. */
static void look_up_ngrams(const model *m, const int32_t *ids, float *row) {
    const ngram_config *ngrams = &m->config.ngrams;
    const gguf_tensor *table = gguf_find_tensor(m->file, NGRAM_TABLE ".weight");
    size_t bytes = type_row_bytes(table->type, ngrams->row_width), head = 0;
    uint64_t hash = 0;
    bool is_hidden = false;
    for (size_t back = 0; back < ngrams->size; back++) {
        uint64_t id = ids[back] == LOOKUP_EMBEDDED ? ngrams->picture_token : (uint64_t)ids[back];
        is_hidden =
            is_hidden || ids[back] == LOOKUP_BEFORE_START || (back && id == ngrams->end_token);
        hash ^= (is_hidden ? ngrams->end_token : id) * ngrams->multipliers[back];
        for (; head < back * ngrams->heads / (ngrams->size - 1); head++) {
            size_t at = ngrams->offsets[head] + hash % ngrams->counts[head];
            type_decode_row(table->type, table->data + at * bytes, ngrams->row_width,
                            row + head * ngrams->row_width);
        }
    }
}

/* Keys */

static void read_numbers(key_reader *keys, const char *suffix, size_t count, int64_t min,
                         int64_t max, uint64_t *numbers) {
    const gguf_value *array = key_find(keys, suffix);
    if (keys->status == KEEL_OK)
        keys->status = gguf_get_array(keys->file, key_name(keys, suffix).text, GGUF_INTEGERS,
                                      &array, keys->err);
    for (size_t i = 0; i < count && keys->status == KEEL_OK; i++) {
        int64_t number = array->count == count ? gguf_integer_at(array, i) : -1;
        if (number < min || number > max)
            keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                      "key %s must hold %zu numbers from %lld to %lld", key_name(keys, suffix).text,
                      count, (long long)min, (long long)max);
        numbers[i] = (uint64_t)number;
    }
}

static void read_ngram_table(key_reader *keys, ngram_config *ngrams) {
    read_numbers(keys, "ple.layer_multipliers", ngrams->size, 0, INT64_MAX, ngrams->multipliers);
    read_numbers(keys, "ple.head_offsets", ngrams->heads, 0, INT32_MAX, ngrams->offsets);
    read_numbers(keys, "ple.head_vocab_sizes", ngrams->heads, 1, INT32_MAX, ngrams->counts);
    /* The table may be padded past the last head's rows. */
    const gguf_tensor *table = gguf_find_tensor(keys->file, NGRAM_TABLE ".weight");
    ngrams->rows = table ? table->dims[1] : 0;
    for (size_t i = 0; i < ngrams->heads; i++)
        ngrams->rows = MAX(ngrams->rows, ngrams->offsets[i] + ngrams->counts[i]);
}

static void read_ngrams(key_reader *keys, model_config *config) {
    ngram_config *ngrams = &config->ngrams;
    const gguf_value *layers = key_find(keys, "ple.layers");
    if (!layers || !layers->count) return;
    if (layers->count > 1) key_unsupported(keys, "ple.layers");
    read_numbers(keys, "ple.layers", 1, 0, config->info.layers - 1, &ngrams->layer);
    ngrams->size = key_uint(keys, "ple.ngram_size", 2, MAX_LOOKBACK);
    ngrams->heads = (ngrams->size - 1) *
                    key_uint(keys, "ple.heads_per_ngram", 1, MAX_NGRAM_HEADS / (ngrams->size - 1));
    ngrams->conv_taps = key_uint(keys, "ple.conv_kernel", 2, MAX_CONV_REACH / MAX_LOOKBACK);
    ngrams->row_width =
        key_uint(keys, "embedding_length_per_layer_input", 1, MAX_WIDTH / MAX_NGRAM_HEADS);
    ngrams->end_token = key_uint(keys, "ple.eos_token_id", 0, INT32_MAX);
    ngrams->picture_token =
        key_uint_or(keys, "ple.image_token_id", 0, INT32_MAX, ngrams->end_token);
    read_ngram_table(keys, ngrams);
    config->info.lookup =
        (lookup_info){ngrams->heads * ngrams->row_width, ngrams->size - 1, look_up_ngrams};
}

static void read_indexer(key_reader *keys, model_config *config) {
    indexer_config *indexer = &config->indexer;
    indexer->heads = key_uint(keys, "attention.indexer.head_count", 1, MAX_HEADS);
    indexer->head_size =
        key_uint(keys, "attention.indexer.key_length", config->layers[0].rotated, MAX_HEAD_SIZE);
    uint32_t budget = key_uint(keys, "attention.indexer.top_k", 1, MAX_CONTEXT);
    uint64_t sizes[MAX_LAYERS] = {0};
    const char *suffix = "attention.compress_ratios";
    read_numbers(keys, suffix, config->info.layers + config->mtp_layers, 0, PAGE_TOKENS, sizes);
    for (uint32_t i = 0; i < config->info.layers && keys->status == KEEL_OK; i++) {
        if (!config->layers[i].kv_heads) continue;
        if (!indexer->block_size) indexer->block_size = (uint32_t)sizes[i];
        if (sizes[i] < 2 || sizes[i] != indexer->block_size || PAGE_TOKENS % sizes[i] ||
            budget % sizes[i])
            key_invalid(keys, suffix, sizes[i],
                        "give every layer that attends one size from 2 up, which divides 32 and "
                        "attention.indexer.top_k");
    }
    indexer->blocks = budget / MAX(indexer->block_size, 1);
}

static void configure(key_reader *keys, model_config *config) {
    qwen35_configure(keys, config);
    config->streams = key_uint(keys, "hyper_connection.count", 2, 16);
    config->stream_rank = key_uint(keys, "hyper_connection.low_rank", 1, MAX_WIDTH);
    read_indexer(keys, config);
    read_ngrams(keys, config);
}

/* Streams */

static value_id norm_streams(decoder *d, const char *name, value_id x) {
    x = decoder_plain_norm(d, x, d->config->info.width);
    return build_mul(d->b, x, decoder_vector(d, name));
}

/* A block's input is the mean of the gated streams. With `shares`, it also gives how much of the
 * block's result each stream is to gain. */
static value_id mix_streams(decoder *d, const char *stem, value_id x, value_id *shares) {
    builder *b = d->b;
    size_t width = d->config->info.width;
    float mean = 1 / (float)d->config->streams;
    tensor_name down = name_with(stem, "_down"), inject = name_with(stem, "_inject");
    value_id y[2];
    x = norm_streams(d, name_with(stem, "_norm").text, x);
    decoder_linears(d, (const char *[]){down.text, inject.text}, shares ? 2 : 1, x, y);
    if (shares) {
        *shares = build_activate(b, build_scale(b, y[1], mean), ACTIVATION_SIGMOID);
        *shares = build_scale(b, *shares, 2);
    }
    value_id gates = build_activate(b, build_scale(b, y[0], mean), ACTIVATION_SILU);
    gates = decoder_linear(d, name_with(stem, "_up").text, gates);
    x = build_glu(b, gates, x, ACTIVATION_SIGMOID);
    value_id sum = build_view_cols(b, x, 0, width);
    for (size_t i = 1; i < d->config->streams; i++)
        sum = build_add(b, sum, build_view_cols(b, x, i * width, width));
    return build_scale(b, sum, mean);
}

/* A copy of h for each stream, times that stream's share. */
static value_id spread(decoder *d, value_id h, value_id shares) {
    h = build_repeat(d->b, h, d->config->streams);
    return build_mul(d->b, h, shares);
}

static value_id start(decoder *d, value_id x) {
    return build_repeat(d->b, x, d->config->streams);
}

static value_id finish(decoder *d, value_id x) {
    return mix_streams(d, "output_hc", x, NULL);
}

/* Each stream takes the n-grams' value so far as it agrees with their key. */
static value_id add_ngrams(decoder *d, value_id x) {
    builder *b = d->b;
    value_id y[2];
    decoder_linears(d, (const char *[]){"ple_key", "ple_value"}, 2, d->in.lookups, y);
    value_id keys = norm_streams(d, "ple_norm_key", y[0]);
    value_id shares = build_mul(b, norm_streams(d, "ple_norm_query", x), keys);
    shares = build_sum_heads(b, shares, d->config->streams);
    shares = build_scale(b, shares, 1 / sqrtf((float)d->config->info.width));
    value_id h = spread(d, y[1], build_activate(b, shares, ACTIVATION_ROOT_SIGMOID));
    value_id mixed = norm_streams(d, "ple_norm_conv", h);
    mixed = decoder_causal_conv(d, "ple_conv1d", mixed, d->config->ngrams.size);
    return build_add(b, build_add(b, mixed, h), x);
}

/* Sparse attention */

/* A weighted sum over the block that ends at each token: of its first row, and of all the others.
 */
static value_id sum_block(decoder *d, const char *name, value_id x, float first, float others) {
    size_t columns = network_cols(d->net, x), size = d->config->indexer.block_size;
    float *taps = NEW_ARRAY(float, size *columns);
    if (!taps && !network_failed(d->net)) (void)FAIL_MEMORY(&d->b->error, "the model's graph");
    for (size_t i = 0; taps && i < size * columns; i++) taps[i] = i < columns ? first : others;
    value_id weights = network_constant(d->net, name, taps, 1, size * columns);
    mem_free(taps);
    recurrent_context runs = decoder_runs(d);
    return build_causal_conv(d->b, x, weights, NO_VALUE, 1, ACTIVATION_IDENTITY, &runs);
}

/* A block's key is the mean of its tokens', rotated as the first. It is stored with the last. */
static attention_view choose_blocks(decoder *d, value_id x) {
    const indexer_config *indexer = &d->config->indexer;
    builder *b = d->b;
    value_id y[2], table = d->rope_tables[d->layer - d->config->layers];
    decoder_linears(d, (const char *[]){"indexer.q_proj", "indexer.k_proj"}, 2, x, y);
    value_id queries = decoder_norm(d, "indexer.q_norm", y[0]);
    queries = build_rope(b, queries, table, indexer->head_size, ROPE_HALVES);

    float mean = 1 / (float)indexer->block_size;
    value_id first_table = sum_block(d, "first of a block", table, 1, 0);
    value_id keys = sum_block(d, "mean of a block", y[1], mean, mean);
    keys = decoder_norm(d, "indexer.k_norm", keys);
    keys = build_rope(b, keys, first_table, indexer->head_size, ROPE_HALVES);

    token_layout layout = decoder_layout(d, POOL_FULL), askers = decoder_wanted_layout(d, layout);
    tensor_type type = d->shape->key_type == TYPE_F32 ? TYPE_F32 : TYPE_F16;
    attention_context context = {
        .positions = askers.positions, .sequences = askers.sequences, .pages = layout.pages};
    context.values = build_kv_state(b, network_name(d->net, "block keys").text, type,
                                    layout.page_count, indexer->head_size);
    build_store_values(b, context.values, keys, layout.slots, indexer->head_size);
    value_id chosen = build_top_blocks(b, decoder_wanted_rows(d, queries), &context,
                                       indexer->block_size, indexer->blocks);
    return (attention_view){.block_size = indexer->block_size, .extra = chosen};
}

static value_id layer(decoder *d, value_id x) {
    if (has_ngrams(d->config, d->layer)) x = add_ngrams(d, x);
    value_id shares, h = mix_streams(d, "hc_attn", x, &shares);
    h = d->layer->kv_heads ? qwen35_attention(d, h, choose_blocks(d, h), &x)
                           : qwen35_delta(d, qwen35_delta_inputs(d, h), ACTIVATION_SIGMOID, &x);
    x = build_add(d->b, spread(d, h, decoder_wanted_rows(d, shares)), x);

    h = mix_streams(d, "hc_ffn", x, &shares);
    h = d->layer->experts ? decoder_experts(d, h) : decoder_ffn(d, h);
    return build_add(d->b, spread(d, h, shares), x);
}

/* Conversion */

static const setting_info settings[] = {
    {"hc_count", "hyper_connection.count", 4, COUNT_SETTING, 0},
    {"hc_lowrank", "hyper_connection.low_rank", 320, COUNT_SETTING, 0},
    {"indexer_n_heads", "attention.indexer.head_count", 0, COUNT_SETTING, 0},
    {"indexer_head_dim", "attention.indexer.key_length", 0, COUNT_SETTING, 0},
    {"indexer_budget", "attention.indexer.top_k", 0, COUNT_SETTING, 0},
    {"indexer_kv_heads", NULL, 1, MUST_BE_ONE, 0},
    {0},
};

static const setting_info ngram_settings[] = {
    {"ngram_size", "ple.ngram_size", 3, COUNT_SETTING, MAX_LOOKBACK},
    {"heads_per_ngram", "ple.heads_per_ngram", 8, COUNT_SETTING, MAX_NGRAM_HEADS},
    {"ple_conv_kernel_size", "ple.conv_kernel", 4, COUNT_SETTING, 0},
    {0},
};

static void read_ngram_settings(settings_reader *reader, const json_t *json,
                                checkpoint_model *stated) {
    const json_t *layers = member(json, "ple_layer_ids"), *end = member(json, "eos_token_id");
    if (!json_array_size(layers)) return;
    size_t layer = 0, end_token = 0, picture_token;
    if (json_array_size(layers) > 1 ||
        !whole_number(json_array_get(layers, 0), stated->sizes.layers, &layer) || !layer)
        settings_unsupported(reader, "ple_layer_ids must name one layer, counted from 1");
    if (!whole_number(json_is_array(end) ? json_array_get(end, 0) : end, INT32_MAX, &end_token))
        settings_invalid(reader, "the n-grams need an eos_token_id");
    *checkpoint_add_array(reader, stated, "ple.layers", GGUF_I32, 1) = (int64_t)layer - 1;
    checkpoint_read_settings(reader, json, ngram_settings, stated);
    checkpoint_set_key(reader, stated,
                       (checkpoint_key){"ple.eos_token_id", GGUF_U32, (double)end_token});
    if (whole_number(member(stated->whole, "image_token_id"), INT32_MAX, &picture_token))
        checkpoint_set_key(reader, stated,
                           (checkpoint_key){"ple.image_token_id", GGUF_U32, (double)picture_token});
    double heads = (setting_count(reader, json, "ngram_size", 2, 3) - 1.0) *
                   setting_count(reader, json, "heads_per_ngram", 1, 8);
    double width = setting_count(reader, json, "ple_embed_dim", 1, stated->sizes.width);
    checkpoint_set_key(
        reader, stated,
        (checkpoint_key){"embedding_length_per_layer_input", GGUF_U32, width / heads});
    checkpoint_copy_array(reader, stated, "ple.layer_multipliers", ".layer_multipliers");
    checkpoint_copy_array(reader, stated, "ple.head_offsets", ".ngram_heads_offsets");
    checkpoint_copy_array(reader, stated, "ple.head_vocab_sizes", ".ngram_heads_vocab_sizes");
}

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    qwen35_read_checkpoint(reader, json, stated);
    stated->mtp_layers = 0;
    checkpoint_read_sections(reader, stated, QWEN35_SECTIONS);
    checkpoint_read_settings(reader, json, settings, stated);
    if (!member_is(json, "output_gate_type", "sigmoid"))
        settings_unsupported(reader, "output_gate_type must be sigmoid for a GGUF");
    int64_t *sizes = checkpoint_add_array(reader, stated, "attention.compress_ratios", GGUF_I32, 0);
    for (uint32_t i = 0; i < stated->sizes.layers; i++)
        if (!qwen35_is_recurrent(reader, json, i))
            sizes[i] = setting_count(reader, json, "indexer_compress_ratio", 1, 0);
    read_ngram_settings(reader, json, stated);
}

static size_t index_key_row(const model_config *config, const layer_config *layer, size_t row) {
    return (side_size(config, layer, INDEX_QUERIES) + row) * config->info.width;
}

static void locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                   tensor_source *source) {
    qwen35_locate(row, config, layer, source);
    if (!strstr(row->source, "index_qk_proj")) return;
    source->shape.sides[0] = (config->indexer.heads + 1) * side_size(config, layer, INDEX_HEAD);
    if (row->shape[0] == INDEX_HEAD) source->row = index_key_row;
}

/* clang-format off */
#define QWEN4EXP_CLASS(class_name, type)                                                        \
    {.name = (class_name), .model_type = (type),                                                \
     .sizes = {.vocabulary = 248320, .width = 2048, .layers = 40, .heads = 16, .kv_heads = 2,   \
               .head_size = 256, .context = 32768, .experts = 512, .experts_used = 10},         \
     .rope_base = 1e4, .rotated_share = 0.25, .settings = qwen35_settings,                      \
     .other_layer_types = {"linear_attention", "indexed_attention"},                            \
     .left_out = {"visual.", "mtp."}, .read = read_checkpoint, .locate = locate}

static const checkpoint_class classes[] = {
    QWEN4EXP_CLASS("Qwen4ExpForCausalLM", "qwen4_exp_text"),
    QWEN4EXP_CLASS("Qwen4ExpForConditionalGeneration", "qwen4_exp"),
    {0},
};
/* clang-format on */

const architecture qwen4exp_architecture = {
    .name = "qwen4exp",
    .tensors = tensors,
    .merges = merges,
    .activation = ACTIVATION_SILU,
    .rotation = ROTATES_PART,
    .configure = configure,
    .side = side_size,
    .start = start,
    .layer = layer,
    .finish = finish,
    .classes = classes,
};
