#include "base/alloc.h"
#include "music/acestep/transformer.h"

/* The rows of a block's table. The last norm's has only the first two. */
enum { SHIFT, SCALE, GATE, MODULATION_ROWS };

typedef struct {
    ace_transformer *t;
    size_t width;
    value_id time, time_rows; /* the embedding of the time, and its share of a block's table */
    value_id condition;
    token_layout askers; /* of the cross attention */
    qwen_settings self;
} parts;

typedef struct {
    size_t width, channels, patch;
} patch_shape;

/* Conv1d's [width][channels][patch] becomes [width][patch][channels]. */
static keel_status make_patch_reader(const gguf_file *file, const void *recipe, float *weights,
                                     keel_error *err) {
    patch_shape s = *(const patch_shape *)recipe;
    float *stored;
    TRY(tensor_read_floats(file, "decoder.proj_in.1.weight", SHAPE(s.width, s.channels, s.patch),
                           &stored, err));
    const float *from = stored;
    for (size_t w = 0; w < s.width; w++)
        for (size_t c = 0; c < s.channels; c++)
            for (size_t p = 0; p < s.patch; p++)
                weights[(w * s.patch + p) * s.channels + c] = *from++;
    mem_free(stored);
    return KEEL_OK;
}

/* ConvTranspose1d's [width][channels][patch] becomes [patch][channels][width]. */
static keel_status make_patch_writer(const gguf_file *file, const void *recipe, float *weights,
                                     keel_error *err) {
    patch_shape s = *(const patch_shape *)recipe;
    float *stored;
    TRY(tensor_read_floats(file, "decoder.proj_out.1.weight", SHAPE(s.width, s.channels, s.patch),
                           &stored, err));
    for (size_t i = 0; i < s.width * s.channels * s.patch; i++) {
        size_t p = i % s.patch, c = i / s.patch % s.channels, w = i / s.patch / s.channels;
        weights[(p * s.channels + c) * s.width + w] = stored[i];
    }
    mem_free(stored);
    return KEEL_OK;
}

static keel_status make_patch_bias(const gguf_file *file, const void *recipe, float *weights,
                                   keel_error *err) {
    patch_shape s = *(const patch_shape *)recipe;
    float *stored;
    TRY(tensor_read_floats(file, "decoder.proj_out.1.bias", SHAPE(s.channels), &stored, err));
    for (size_t i = 0; i < s.patch * s.channels; i++) weights[i] = stored[i % s.channels];
    mem_free(stored);
    return KEEL_OK;
}

/* A computed weight's tensor is read only when it loads, but a fault should show at once. */
static void expect_shape(network *net, const char *name, torch_shape shape) {
    const gguf_tensor *tensor;
    if (!network_failed(net))
        (void)tensor_get_shaped(net->file, network_name(net, name).text, shape, &tensor,
                                &net->b.error);
}

static value_id read_patches(const parts *p) {
    network *net = &p->t->run->net;
    patch_shape s = {p->width, ACE_INPUT_PARTS * p->t->config->channels, p->t->config->patch};
    expect_shape(net, "proj_in.1.weight", SHAPE(s.width, s.channels, s.patch));
    value_id weight = network_computed(net, "proj_in", s.width, s.patch * s.channels,
                                       make_patch_reader, &s, sizeof s);
    value_id x = build_matmul(&net->b, weight, p->t->patches);
    return build_add(&net->b, x, network_vector(net, "proj_in.1.bias", s.width));
}

static value_id write_patches(const parts *p, value_id x) {
    network *net = &p->t->run->net;
    patch_shape s = {p->width, p->t->config->channels, p->t->config->patch};
    size_t outputs = s.patch * s.channels;
    expect_shape(net, "proj_out.1.weight", SHAPE(s.width, s.channels, s.patch));
    expect_shape(net, "proj_out.1.bias", SHAPE(s.channels));
    value_id weight =
        network_computed(net, "proj_out", outputs, s.width, make_patch_writer, &s, sizeof s);
    value_id bias = network_computed(net, "bias", 1, outputs, make_patch_bias, &s, sizeof s);
    x = build_matmul(&net->b, weight, x);
    return build_add(&net->b, x, bias);
}

static value_id embed_time(network *net, const char *stem, value_id features, value_id *rows) {
    value_id h = layer_linear(net, name_with(stem, ".linear_1").text, features);
    h = build_activate(&net->b, h, ACTIVATION_SILU);
    value_id embedding = layer_linear(net, name_with(stem, ".linear_2").text, h);
    h = build_activate(&net->b, embedding, ACTIVATION_SILU);
    *rows = layer_linear(net, name_with(stem, ".time_proj").text, h);
    return embedding;
}

static void build_time(parts *p) {
    network *net = &p->t->run->net;
    builder *b = &net->b;
    value_id features = build_view_rows(b, p->t->time, 0, 1), rows, span_rows;
    value_id span_features = build_view_rows(b, p->t->time, 1, 1);
    value_id time = embed_time(net, "time_embed", features, &rows);
    value_id span = embed_time(net, "time_embed_r", span_features, &span_rows);
    p->time = build_add(b, time, span);
    p->time_rows = build_add(b, rows, span_rows);
}

/* The scope's table as one row. */
static value_id read_table(network *net, size_t rows, size_t width, size_t first, size_t count) {
    float *table;
    if (network_failed(net) ||
        tensor_read_floats(net->file, network_name(net, "scale_shift_table").text,
                           SHAPE(rows, width), &table, &net->b.error) != KEEL_OK)
        return NO_VALUE;
    /* A norm's result is multiplied by one plus the scale. */
    for (size_t row = SCALE; row < rows; row += MODULATION_ROWS)
        for (size_t i = 0; i < width; i++) table[row * width + i] += 1;
    value_id row = network_constant(net, "table", table + first * width, 1, count * width);
    mem_free(table);
    return row;
}

typedef struct {
    value_id gain, shift, gate;
} modulation;

static modulation modulation_at(const parts *p, const char *norm, value_id table, size_t first) {
    network *net = &p->t->run->net;
    value_id rows[MODULATION_ROWS];
    for (size_t i = 0; i < MODULATION_ROWS; i++)
        rows[i] = build_view_cols(&net->b, table, (first + i) * p->width, p->width);
    value_id gain = build_mul(&net->b, rows[SCALE], network_vector(net, norm, p->width));
    return (modulation){gain, rows[SHIFT], rows[GATE]};
}

static value_id modulated_norm(const parts *p, value_id x, modulation m) {
    x = build_rms_norm(&p->t->run->net.b, x, m.gain, p->t->config->epsilon);
    return build_add(&p->t->run->net.b, x, m.shift);
}

static value_id add_gated(builder *b, value_id x, value_id change, modulation m) {
    change = build_mul(b, change, m.gate);
    return build_add(b, change, x);
}

/* The unconditioned branch comes last. It has one key, since its rows would all be the same, so it
 * needs one page. */
static kv_store store_condition(const parts *p) {
    network *net = &p->t->run->net;
    token_layout room = p->t->condition_layout;
    room.page_count = p->t->most.conditions * room.sequence_pages + 1;
    kv_store store = ace_store_for(net, "cross_attn", &room);
    store.layout = p->t->condition_layout;
    value_id k = layer_linear_without_bias(net, "cross_attn.k_proj", p->condition);
    value_id v = layer_linear_without_bias(net, "cross_attn.v_proj", p->condition);
    k = layer_rms_norm(net, "cross_attn.k_norm", k, store.head_size, p->t->config->epsilon);
    layer_store(net, &store, k, v);
    return store;
}

static value_id attend_to_condition(const parts *p, const kv_store *store, value_id x) {
    network *net = &p->t->run->net;
    float epsilon = p->t->config->epsilon;
    value_id h = layer_rms_norm(net, "cross_attn_norm", x, p->width, epsilon);
    h = layer_linear_without_bias(net, "cross_attn.q_proj", h);
    h = layer_rms_norm(net, "cross_attn.q_norm", h, store->head_size, epsilon);
    h = layer_attend(net, h, &p->askers, store, (attention_view){0});
    h = layer_linear_without_bias(net, "cross_attn.o_proj", h);
    return build_add(&net->b, h, x);
}

/* The small operations come first, so that none parts two that a back end could fuse. */
static value_id build_block(const parts *p, value_id x) {
    network *net = &p->t->run->net;
    builder *b = &net->b;
    kv_store store = store_condition(p);
    size_t rows = 2 * MODULATION_ROWS;
    value_id table = build_add(b, p->time_rows, read_table(net, rows, p->width, 0, rows));
    modulation attention = modulation_at(p, "self_attn_norm.weight", table, 0);
    modulation mlp = modulation_at(p, "mlp_norm.weight", table, MODULATION_ROWS);

    value_id h = modulated_norm(p, x, attention);
    h = qwen_attention(net, "self_attn", h, &p->self);
    x = add_gated(b, x, h, attention);
    x = attend_to_condition(p, &store, x);
    h = modulated_norm(p, x, mlp);
    h = layer_swiglu(net, "mlp", h);
    return add_gated(b, x, h, mlp);
}

static value_id build_last_norm(const parts *p, value_id x) {
    network *net = &p->t->run->net;
    builder *b = &net->b;
    modulation m = {.shift = build_add(b, p->time, read_table(net, 2, p->width, SHIFT, 1))};
    value_id scale = build_add(b, p->time, read_table(net, 2, p->width, SCALE, 1));
    m.gain = build_mul(b, scale, network_vector(net, "norm_out.weight", p->width));
    return modulated_norm(p, x, m);
}

static void build_inputs(ace_transformer *t) {
    network *net = &t->run->net;
    builder *b = &net->b;
    row_count patches = build_symbol(b, ceil_div(t->most.all_frames, t->config->patch));
    row_count conditions = build_symbol(b, t->most.condition_rows);
    t->patch_rows = patches.symbol;
    t->condition_rows = conditions.symbol;
    t->layout =
        layout_create(net, patches, t->most.takes, ceil_div(t->most.frames, t->config->patch));
    t->condition_layout =
        layout_create(net, conditions, t->most.conditions + 1, t->most.condition_rows);
    size_t patch_cols = t->config->patch * ACE_INPUT_PARTS * t->config->channels;
    t->patches = build_input(b, "patches", TYPE_F32, patches, patch_cols);
    t->branch = build_input(b, "branch", TYPE_I32, patches, 1);
    t->time = build_input(b, "time", TYPE_F32, fixed_rows(2), ACE_TIME_FEATURES);
    t->condition = build_input(b, "condition", TYPE_F32, conditions, t->condition_width);
}

keel_status ace_transformer_create(const ace_config *config, const lora *tuning, ace_pass_size most,
                                   ace_transformer *t, keel_error *err) {
    *t = (ace_transformer){.config = config, .most = most};
    TRY(runner_create(config->file, "the diffusion transformer", &t->run, err));
    network *net = &t->run->net;
    net->adapters = tuning ? lora_adapter(tuning) : NULL;
    net->adapter_count = tuning != NULL;
    t->condition_width = network_side(net, "encoder.text_projector.weight", 1);
    expect_shape(net, "null_condition_emb", SHAPE(t->condition_width));
    build_inputs(t);

    network_scope(net, "decoder.");
    parts p = {.t = t, .width = network_side(net, "norm_out.weight", 0), .askers = t->layout};
    p.askers.sequences = t->branch;
    p.self = ace_stack_settings(net, config, &t->layout);
    p.condition = layer_linear(net, "condition_embedder", t->condition);
    build_time(&p);
    value_id x = read_patches(&p);
    for (size_t i = 0; i < config->layers; i++) {
        net->b.layer = (uint32_t)i;
        network_scope(net, "decoder.layers.%zu.", i);
        p.self.view = ace_layer_view(config, i);
        x = build_block(&p, x);
    }
    network_scope(net, "decoder.layers.%zu.", config->layers);
    refuse_extra_layer(net, "scale_shift_table");
    network_scope(net, "decoder.");
    x = build_last_norm(&p, x);
    t->velocity = write_patches(&p, x);
    build_output(&net->b, "velocity", t->velocity);
    TRY(runner_finish(t->run, err));
    return tuning ? lora_check_taken(tuning, err) : KEEL_OK;
}
