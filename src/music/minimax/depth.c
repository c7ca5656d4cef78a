#include "music/minimax/depth.h"

#include "base/alloc.h"

/* A frame's first step takes the hidden state and the semantic code together. */
enum { FIRST_STEP_TOKENS = 2, MOST_SEQUENCES = GUIDED_SEQUENCES * MAX_SONGS };

static const float EPSILON = 1e-6f;

static value_id block(depth_decoder *d, value_id x) {
    network *net = &d->run->net;
    size_t width = d->config.width, heads = d->config.heads;
    value_id h = layer_rms_norm(net, "input_layernorm", x, width, EPSILON);
    value_id q = layer_linear_without_bias(net, "attn.to_q", h);
    value_id k = layer_linear_without_bias(net, "attn.to_k", h);
    value_id v = layer_linear_without_bias(net, "attn.to_v", h);
    kv_store store = kv_store_create(net, &d->layout, TYPE_F32, heads, width / heads);
    layer_store(net, &store, k, v);
    h = layer_attend(net, q, &d->layout, &store, (attention_view){.causal = true});
    h = layer_linear_without_bias(net, "attn.to_out", h);
    x = build_add(&net->b, h, x);

    h = layer_rms_norm(net, "post_attention_layernorm", x, width, EPSILON);
    ffn_matrices matrices = {{.stem = "gate_proj"}, {.stem = "up_proj"}, {.stem = "down_proj"}};
    h = layer_ffn(net, &matrices, h, ACTIVATION_SILU, NO_BIAS);
    return build_add(&net->b, h, x);
}

/* Each head has a symbol of its own, so a step runs one head and gives the others no rows. */
static void add_head(depth_decoder *d, size_t book) {
    builder *b = &d->run->net.b;
    network_scope(&d->run->net, "audio_heads.%zu.", book - 1);
    row_count rows = build_symbol(b, d->most_songs * d->sequences);
    d->heads[book].rows = rows.symbol;
    d->heads[book].picks = build_input(b, "last tokens", TYPE_I32, rows, 1);
    value_id last = build_gather(b, d->states, d->heads[book].picks);
    value_id weight = network_matrix(&d->run->net, "weight", d->config.codes, d->config.width);
    d->heads[book].logits = build_matmul(b, weight, last);
    build_output(b, "logits", d->heads[book].logits);
}

static void build(depth_decoder *d) {
    network *net = &d->run->net;
    const depth_config *config = &d->config;
    size_t sequences = d->most_songs * d->sequences;
    row_count tokens = build_symbol(&net->b, FIRST_STEP_TOKENS * sequences);
    d->tokens = tokens.symbol;
    d->layout = layout_create(net, tokens, sequences, config->codebooks);
    d->inputs = build_input(&net->b, "embeddings", TYPE_F32, tokens, config->width);
    const char *name = "pos_embedding.weight";
    value_id table = network_matrix_rows(net, name, network_side(net, name, 1), config->width, 0,
                                         config->codebooks);
    value_id places = build_gather(&net->b, table, d->layout.positions);
    value_id x = layer_linear_without_bias(net, "projection", d->inputs);
    x = build_add(&net->b, x, places);
    for (size_t layer = 0; layer < config->layers; layer++) {
        network_scope(net, "layers.%zu.", layer);
        net->b.layer++;
        x = block(d, x);
    }
    network_scope(net, "layers.%zu.", config->layers);
    refuse_extra_layer(net, "input_layernorm.weight");
    network_scope(net, "%s", "");
    d->states = layer_rms_norm(net, "norm", x, config->width, EPSILON);
    build_output(&net->b, "hidden states", d->states);
    for (size_t book = 1; book < config->codebooks; book++) add_head(d, book);
}

keel_status depth_create(depth_decoder *d, const gguf_file *file, const depth_config *config,
                         size_t sequences, size_t most_songs, keel_error *err) {
    *d = (depth_decoder){.config = *config, .sequences = sequences, .most_songs = most_songs};
    size_t rows = most_songs * sequences;
    TRY(tensor_get_shaped(file, "audio_embeddings.weight",
                          SHAPE((config->codebooks - 1) * config->codes, config->width),
                          &d->embeddings, err));
    d->state = NEW_ARRAY(float, most_songs * config->width);
    d->logits = NEW_ARRAY(float, rows * config->codes);
    d->staging = NEW_ARRAY(float, FIRST_STEP_TOKENS *rows * config->width);
    if (!d->state || !d->logits || !d->staging) return FAIL_MEMORY(err, "the depth decoder");
    TRY(runner_create(file, "the depth decoder", &d->run, err));
    build(d);
    return runner_finish(d->run, err);
}

void depth_free(depth_decoder *d) {
    runner_free(d->run);
    mem_free(d->state);
    mem_free(d->logits);
    mem_free(d->staging);
    *d = (depth_decoder){0};
}

void depth_embed(const depth_decoder *d, size_t book, int32_t code, float *row) {
    tensor_type type = d->embeddings->type;
    size_t width = d->config.width, index = (book - 1) * d->config.codes + (size_t)code;
    type_decode_row(type, d->embeddings->data + index * type_row_bytes(type, width), width, row);
}

keel_status depth_step(depth_decoder *d, size_t book, size_t songs, const float *states,
                       const float *embeddings, keel_error *err) {
    size_t width = d->config.width, each = book == 1 ? FIRST_STEP_TOKENS : 1;
    size_t sequences = songs * d->sequences;
    token_run runs[MOST_SEQUENCES];
    int32_t picks[MOST_SEQUENCES];
    for (size_t i = 0; i < sequences; i++) {
        size_t last = (i + 1) * each - 1;
        if (book == 1)
            memcpy(d->staging + (last - 1) * width, states + i * width, width * sizeof(float));
        memcpy(d->staging + last * width, embeddings + i / d->sequences * width,
               width * sizeof(float));
        runs[i] = (token_run){.sequence = i, .first = book + 1 - each, .count = each};
        picks[i] = (int32_t)last;
    }
    symbol_sizes sizes = {0};
    sizes.of[d->tokens] = each * sequences;
    sizes.of[d->heads[book].rows] = sequences;
    TRY(runner_begin(d->run, sizes, err));
    TRY(runner_write_layout(d->run, &d->layout, runs, sequences, err));
    TRY(runner_write(d->run, d->inputs, d->staging, err));
    TRY(runner_write(d->run, d->heads[book].picks, picks, err));
    TRY(runner_run(d->run, err));
    for (size_t i = 0; i < songs; i++)
        TRY(runner_read(d->run, d->states, (i * d->sequences + 1) * each - 1, 1,
                        d->state + i * width, err));
    return runner_read(d->run, d->heads[book].logits, 0, sequences, d->logits, err);
}
