/* DeepSeek V3 and GLM-4.7-Flash, which have latent attention. A token's keys and values for all
 * heads are linear in one latent vector, so the cache holds only that, with one rotated key. Each
 * head maps its query into the latent's space, and its result back out. */
#include "model/deepseek.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/rounded_math.h"
#include "model/architectures.h"

enum {
    RANK = OWN_SIDE,
    CACHED,         /* the latent and the rotated key */
    QUERY_RANK,     /* zero if queries take one product */
    LOW_QUERIES,    /* of all heads, if they take two */
    DIRECT_QUERIES, /* or if they take one */
    PLAIN,
    VALUE,
    VALUES,
    SPLIT_HEADS, /* the heads, in a file with attn_k_b and attn_v_b */
    JOINT_ROWS,  /* of attn_kv_b, which older files have in their place */
};

/* clang-format off */
static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {DIRECT_QUERIES, WIDTH}, 0},
    {LAYER, "attn_q_a", "self_attn.q_a_proj", {QUERY_RANK, WIDTH}, 0},
    {LAYER, "attn_q_a_norm", "self_attn.q_a_layernorm", {QUERY_RANK}, 0},
    {LAYER, "attn_q_b", "self_attn.q_b_proj", {LOW_QUERIES, QUERY_RANK}, 0},
    {LAYER, "attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa", {CACHED, WIDTH}, 0},
    {LAYER, "attn_kv_a_norm", "self_attn.kv_a_layernorm", {RANK}, 0},
    {LAYER, "attn_k_b", "self_attn.kv_b_proj", {SPLIT_HEADS, RANK, PLAIN}, SPARE},
    {LAYER, "attn_v_b", "self_attn.kv_b_proj", {SPLIT_HEADS, VALUE, RANK}, SPARE},
    {LAYER, "attn_kv_b", NULL, {JOINT_ROWS, RANK}, SPARE},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, VALUES}, 0},
    {LAYER, "ffn_norm", "post_attention_layernorm", {WIDTH}, 0},
    DEEPSEEK_FFN_TENSORS,
    DEEPSEEK_MTP_TENSORS,
    {0},
};
/* clang-format on */

/* A head's rows of attn_kv_b: those of its keys, then those of its values. */
static size_t joint_rows(const latent_config *latent) {
    return (size_t)latent->plain_size + latent->value_size;
}

static size_t side(const model_config *config, const layer_config *layer, int which) {
    const latent_config *latent = &config->latent;
    size_t heads = layer->heads, queries = heads * (latent->plain_size + layer->rotated);
    const size_t sizes[] = {
        [RANK] = latent->rank,
        [CACHED] = layer->head_size,
        [QUERY_RANK] = latent->query_rank,
        [LOW_QUERIES] = latent->query_rank ? queries : 0,
        [DIRECT_QUERIES] = latent->query_rank ? 0 : queries,
        [PLAIN] = latent->plain_size,
        [VALUE] = latent->value_size,
        [VALUES] = heads * latent->value_size,
        [SPLIT_HEADS] = latent->is_joint ? 0 : heads,
        [JOINT_ROWS] = latent->is_joint ? heads * joint_rows(latent) : 0,
    };
    return sizes[which];
}

static void read_latent(key_reader *keys, model_config *config) {
    latent_config *latent = &config->latent;
    uint32_t rotated = key_uint(keys, "rope.dimension_count", 2, MAX_HEAD_SIZE / 2);
    if (rotated % 2) key_invalid(keys, "rope.dimension_count", rotated, "be even");
    latent->rank =
        key_uint(keys, "attention.kv_lora_rank", 1, MIN(MAX_HEAD_SIZE, MAX_KEY_SIZE - rotated));
    latent->query_rank = key_uint_or(keys, "attention.q_lora_rank", 0, MAX_WIDTH, 0);
    /* Newer files give the cache's sizes under the usual keys. */
    const char *key = "attention.key_length", *value = "attention.value_length";
    latent->is_joint = !key_find(keys, "attention.key_length_mla");
    if (!latent->is_joint) {
        (void)key_find(keys, key), (void)key_find(keys, value);
        key = "attention.key_length_mla", value = "attention.value_length_mla";
    }
    uint32_t key_size = key_uint(keys, key, rotated + 1, MAX_HEAD_SIZE);
    latent->plain_size = key_size - rotated;
    latent->value_size = key_uint(keys, value, 1, MAX_HEAD_SIZE);
    config->attention_scale = 1 / sqrtf((float)key_size);

    if (config->info.heads > MAX_TOP_K) key_unsupported(keys, "attention.head_count");
    config->info.kv_heads = 1;
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++) {
        each->kv_heads = MIN(each->kv_heads, 1);
        each->head_size = latent->rank + rotated;
        each->rotated = rotated;
    }
}

/* YaRN's magnitude goes on the whole score, and not only on its rotated part. */
static void read_magnitude(key_reader *keys, model_config *config) {
    const rope_config *rope = &config->rope[FULL_ROPE];
    float multiplier = key_float_or(keys, "rope.scaling.yarn_log_multiplier", 0, 1, 0);
    if (!rope->yarn.is_used || multiplier == 0 || rope->stretch <= 1) return;
    float magnitude = 1 + multiplier * rounded_log(rope->stretch);
    config->attention_scale *= magnitude * magnitude;
    for (rope_kind kind = 0; kind < ROPE_COUNT; kind++) config->rope[kind].yarn.magnitude = 1;
}

enum { V3_LAYERS = 61, V3_EXPERTS = 256, V3_GROUPS = 8, V3_GROUPS_USED = 4 };

static void configure(key_reader *keys, model_config *config) {
    const model_info *info = &config->info;
    read_latent(keys, config);
    read_magnitude(keys, config);
    /* Early files of GLM-4.7-Flash do not name their sigmoid, but only it comes with a bias. */
    router_settings *router = &config->router;
    tensor_name bias =
        name_with(table_scope(config, LAYER, info->layers - 1).text, "exp_probs_b.bias");
    router->is_sigmoid = gguf_find_tensor(keys->file, bias.text) != NULL;
    router->is_normalized = false;
    config_read_mixture(keys, config, false);
    /* Nor do early files of V3 give its groups. */
    if (router->is_sigmoid && info->layers == V3_LAYERS && info->experts == V3_EXPERTS &&
        !key_find(keys, "expert_group_count")) {
        router->groups = V3_GROUPS;
        router->groups_used = V3_GROUPS_USED;
    }
}

typedef struct {
    tensor_name name;
    latent_config latent;
    size_t heads;
} joint_recipe;

/* Makes attn_k_b from attn_kv_b. Its blocks run the other way, so the result is F32. */
static keel_status transpose_keys(const gguf_file *file, const void *recipe, float *weights,
                                  keel_error *err) {
    const joint_recipe *joint = recipe;
    size_t rank = joint->latent.rank, plain = joint->latent.plain_size;
    size_t rows = joint_rows(&joint->latent);
    float *stored;
    TRY(tensor_read_floats(file, joint->name.text, SHAPE(joint->heads * rows, rank), &stored, err));
    for (size_t head = 0; head < joint->heads; head++)
        for (size_t i = 0; i < rank; i++)
            for (size_t j = 0; j < plain; j++) *weights++ = stored[(head * rows + j) * rank + i];
    mem_free(stored);
    return KEEL_OK;
}

/* The stacks of a matrix for each head. */
static value_id key_maps(decoder *d) {
    const latent_config *latent = &d->config->latent;
    size_t heads = d->layer->heads, rank = latent->rank, plain = latent->plain_size;
    if (!latent->is_joint)
        return network_stack(d->net, "attn_k_b.weight", heads, rank, plain, 0, rank);
    joint_recipe recipe = {network_name(d->net, "attn_kv_b.weight"), *latent, heads};
    return network_computed_stack(d->net, "attn_k_b.weight", heads, rank, plain, transpose_keys,
                                  &recipe, sizeof recipe);
}

static value_id value_maps(decoder *d) {
    const latent_config *latent = &d->config->latent;
    size_t first = latent->is_joint ? latent->plain_size : 0;
    return network_stack(d->net, latent->is_joint ? "attn_kv_b.weight" : "attn_v_b.weight",
                         d->layer->heads, first + latent->value_size, latent->rank, first,
                         latent->value_size);
}

static value_id cached_head(decoder *d, value_id both) {
    size_t rank = d->config->latent.rank, rotated = d->layer->rotated;
    value_id latent = decoder_norm(d, "attn_kv_a_norm", build_view_cols(d->b, both, 0, rank));
    value_id key = build_view_cols(d->b, both, rank, rotated);
    key = decoder_rotate(d, key, rotated, ROPE_NEIGHBOURS);
    return build_concat(d->b, latent, key, 1);
}

static value_id latent_queries(decoder *d, value_id q, value_id numbers) {
    size_t heads = d->layer->heads, plain = d->config->latent.plain_size;
    value_id turned = build_slice_heads(d->b, q, heads, plain, d->layer->rotated);
    turned = decoder_rotate(d, turned, d->layer->rotated, ROPE_NEIGHBOURS);
    q = build_slice_heads(d->b, q, heads, 0, plain);
    q = build_expert_matmul(d->b, key_maps(d), q, numbers);
    return build_concat(d->b, q, turned, heads);
}

static value_id attention(decoder *d, value_id x, value_id *residual) {
    bool has_query_rank = d->config->latent.query_rank > 0;
    value_id y[2], all_rows = *residual;
    decoder_linears(d, (const char *[]){has_query_rank ? "attn_q_a" : "attn_q", "attn_kv_a_mqa"},
                    COUNT_OF(y), decoder_norm(d, "attn_norm", x), y);
    if (has_query_rank)
        y[0] = decoder_linear(d, "attn_q_b", decoder_norm(d, "attn_q_a_norm", y[0]));
    value_id numbers = build_head_numbers(d->b, x, d->layer->heads);
    qkv heads = {.q = latent_queries(d, y[0], numbers), .v = NO_VALUE};
    heads.k = cached_head(d, y[1]);
    value_id h = decoder_attention(d, heads, residual);
    if (*residual != all_rows) numbers = build_head_numbers(d->b, h, d->layer->heads);
    h = build_expert_matmul(d->b, value_maps(d), h, numbers);
    return decoder_linear(d, "attn_output", h);
}

static value_id layer(decoder *d, value_id x) {
    value_id h = attention(d, x, &x);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = d->layer->experts ? decoder_experts(d, h) : decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

/* clang-format off */
#define LATENT_SETTINGS(query_rank, value_size)                                     \
    {"q_lora_rank", "attention.q_lora_rank", (query_rank), COUNT_SETTING, 0},       \
    {"kv_lora_rank", "attention.kv_lora_rank", 512, COUNT_SETTING, MAX_HEAD_SIZE},  \
    {"v_head_dim", "attention.value_length_mla", (value_size), COUNT_SETTING, 0},   \
    {"qk_rope_head_dim", "rope.dimension_count", 64, COUNT_SETTING, MAX_HEAD_SIZE}, \
    {"rope_interleave", NULL, true, MUST_BE_TRUE, 0},                               \
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0}

static const setting_info deepseek_settings[] = {
    DEEPSEEK_SETTINGS(1e-6, 2048, 3, 2.5, V3_GROUPS, V3_GROUPS_USED),
    LATENT_SETTINGS(1536, 128),
    {"qk_nope_head_dim", "attention.key_length_mla", 128, COUNT_SETTING, MAX_HEAD_SIZE},
    {0},
};

static const setting_info glm_settings[] = {
    DEEPSEEK_SETTINGS(1e-5, 1536, 1, 1.8, 1, 1),
    LATENT_SETTINGS(768, 256),
    {"qk_nope_head_dim", "attention.key_length_mla", 192, COUNT_SETTING, MAX_HEAD_SIZE},
    {0},
};
/* clang-format on */

static uint32_t count_of(const checkpoint_model *stated, const char *key) {
    return (uint32_t)checkpoint_find_key(stated, key)->value;
}

static void read_dense_layers(settings_reader *reader, const json_t *types,
                              checkpoint_model *stated) {
    uint32_t dense = 0;
    while (slice_is(text_of(json_array_get(types, dense)), "dense")) dense++;
    for (size_t i = dense; i < stated->sizes.layers; i++)
        if (!slice_is(text_of(json_array_get(types, i)), "sparse"))
            settings_unsupported(reader,
                                 "mlp_layer_types must list dense layers, then sparse ones");
    checkpoint_set_count(reader, stated, "leading_dense_block_count", dense);
}

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    deepseek_read_checkpoint(reader, json, stated);
    uint32_t rank = count_of(stated, "attention.kv_lora_rank");
    uint32_t rotated = count_of(stated, "rope.dimension_count");
    stated->sizes.kv_heads = 1;
    stated->sizes.head_size = rank + rotated;
    checkpoint_set_count(reader, stated, "attention.value_length", rank);
    checkpoint_set_count(reader, stated, "attention.key_length_mla",
                         count_of(stated, "attention.key_length_mla") + rotated);
    if (json_is_null(json_object_get(json, "q_lora_rank")))
        checkpoint_set_count(reader, stated, "attention.q_lora_rank", 0);
    if (member(json, "mlp_layer_types"))
        read_dense_layers(reader, member(json, "mlp_layer_types"), stated);

    checkpoint_rope *rope = &stated->rope;
    double weight = json_number_value(member(rope->parameters, "mscale_all_dim"));
    if (rope->scaling == ROPE_PLAIN || weight == 0) return;
    if (rope->scaling != ROPE_YARN) settings_unsupported(reader, "mscale_all_dim needs YaRN");
    rope->attention_gain *= yarn_magnitude(rope->factor, 1);
    checkpoint_set_key(
        reader, stated,
        (checkpoint_key){"rope.scaling.yarn_log_multiplier", GGUF_F32, 0.1 * weight});
}

/* A checkpoint has attn_kv_b. */

static size_t key_row(const model_config *config, const layer_config *layer, size_t row) {
    (void)layer;
    size_t rank = config->latent.rank;
    return row / rank * joint_rows(&config->latent) * rank + row % rank;
}

static size_t key_column(const model_config *config, const layer_config *layer, size_t column) {
    (void)layer;
    return column * config->latent.rank;
}

static size_t value_row(const model_config *config, const layer_config *layer, size_t row) {
    (void)layer;
    const latent_config *latent = &config->latent;
    return (row + (row / latent->value_size + 1) * latent->plain_size) * latent->rank;
}

static void locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                   tensor_source *source) {
    if (row->shape[0] != SPLIT_HEADS) return;
    const latent_config *latent = &config->latent;
    bool is_keys = row->shape[1] == RANK;
    source->shape = (tensor_shape){2, {layer->heads * joint_rows(latent), latent->rank}};
    source->row = is_keys ? key_row : value_row;
    source->column = is_keys ? key_column : NULL;
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "DeepseekV3ForCausalLM", .model_type = "deepseek_v3",
     .sizes = {.vocabulary = 129280, .width = 7168, .ffn_width = 18432, .layers = V3_LAYERS,
               .heads = 128, .head_size = 64, .context = 4096, .experts = V3_EXPERTS,
               .experts_used = 8},
     .rope_base = 1e4, .settings = deepseek_settings, .read = read_checkpoint, .locate = locate},
    {.name = "Glm4MoeLiteForCausalLM", .model_type = "glm4_moe_lite",
     .sizes = {.vocabulary = 154880, .width = 2048, .ffn_width = 10240, .layers = 47, .heads = 20,
               .head_size = 64, .context = 202752, .experts = 64, .experts_used = 4},
     .rope_base = 1e4, .settings = glm_settings, .read = read_checkpoint, .locate = locate},
    {0},
};
/* clang-format on */

const architecture deepseek2_architecture = {
    .name = "deepseek2",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .has_own_heads = true,
    .configure = configure,
    .side = side,
    .layer = layer,
    .classes = classes,
};
