#include "music/minimax/flow.h"

#include <math.h>

#include "base/alloc.h"

static const float EPSILON = 1e-5f, ROPE_BASE = 1e4f;

/* A row holds a latent, as many zeros, and the condition. */
static size_t input_width(const flow_config *config) {
    return 2 * config->channels + config->condition_width;
}

static value_id block(network *net, value_id x, const kv_store *store, value_id rope_table) {
    builder *b = &net->b;
    value_id h = layer_norm(net, "norm1", x, EPSILON);
    value_id q = layer_linear_without_bias(net, "attn.to_q", h);
    value_id k = layer_linear_without_bias(net, "attn.to_k", h);
    value_id v = layer_linear_without_bias(net, "attn.to_v", h);
    q = build_rope(b, q, rope_table, store->head_size, ROPE_HALVES);
    k = build_rope(b, k, rope_table, store->head_size, ROPE_HALVES);
    layer_store(net, store, k, v);
    h = layer_attend(net, q, &store->layout, store, (attention_view){0});
    h = layer_linear_without_bias(net, "attn.to_out.0", h);
    x = build_add(b, h, x);

    /* The gate is the second half, against custom. */
    size_t inner = network_side(net, "ff_out.weight", 0);
    h = layer_norm(net, "norm2", x, EPSILON);
    value_id gate = layer_linear_part(net, "ff_in", h, inner, inner);
    value_id up = layer_linear_part(net, "ff_in", h, 0, inner);
    h = build_glu(b, gate, up, ACTIVATION_SILU);
    h = layer_linear(net, "ff_out", h);
    return build_add(b, h, x);
}

static value_id residual_projection(network *net, const char *stem, value_id x) {
    value_id h = layer_linear_without_bias(net, stem, x);
    return build_add(&net->b, h, x);
}

static void build(flow_transformer *f, size_t sequences, size_t longest) {
    network *net = &f->run->net;
    builder *b = &net->b;
    const flow_config *config = &f->config;
    row_count rows = build_symbol(b, sequences * longest);
    f->rows = rows.symbol;
    f->layout = layout_create(net, rows, sequences, longest);
    f->inputs = build_input(b, "latents and condition", TYPE_F32, rows, input_width(config));
    f->time = build_input(b, "time", TYPE_F32, fixed_rows(1), config->time_features);
    f->time_picks = build_input(b, "time picks", TYPE_I32, rows, 1); /* always zero */
    f->time_shares = build_input(b, "time shares", TYPE_F32, rows, 2);

    value_id time = layer_linear(net, "time_embed.linear_1", f->time);
    time = build_activate(b, time, ACTIVATION_SILU);
    time = layer_linear(net, "time_embed.linear_2", time);
    value_id x = residual_projection(net, "preprocess_conv", f->inputs);
    x = layer_linear_without_bias(net, "proj_in", x);
    x = layer_mix_rows(net, x, time, f->time_picks, f->time_shares);

    value_id rope_table = layer_rope_table(net, f->layout.positions, config->rotated, ROPE_BASE);
    kv_store store = kv_store_create(net, &f->layout, TYPE_F32, config->heads, config->head_size);
    for (size_t layer = 0; layer < config->layers; layer++) {
        network_scope(net, "transformer_blocks.%zu.", layer);
        b->layer++;
        x = block(net, x, &store, rope_table);
    }
    network_scope(net, "transformer_blocks.%zu.", config->layers);
    refuse_extra_layer(net, "norm1.weight");
    network_scope(net, "%s", "");
    value_id weight =
        network_matrix(net, "proj_out.weight", config->channels, network_cols(net, x));
    x = build_matmul(b, weight, x);
    f->velocity = residual_projection(net, "postprocess_conv", x);
    build_output(b, "velocity", f->velocity);
}

keel_status flow_create(flow_transformer *f, const gguf_file *file, const flow_config *config,
                        size_t sequences, size_t most_windows, size_t most_latents,
                        keel_error *err) {
    *f = (flow_transformer){.config = *config, .sequences = sequences};
    TRY(tensor_read_floats(file, "time_proj.weight", SHAPE(config->time_features / 2),
                           &f->frequencies, err));
    TRY(runner_create(file, "the flow transformer", &f->run, err));
    build(f, most_windows * sequences, most_latents + 1);
    TRY(runner_finish(f->run, err));
    size_t rows = most_windows * sequences * (most_latents + 1);
    f->features = NEW_ARRAY(float, config->time_features);
    f->staging = NEW_ARRAY(float, rows *input_width(config));
    f->shares = NEW_ARRAY(float, rows * 2);
    if (f->features && f->staging && f->shares) return KEEL_OK;
    return FAIL_MEMORY(err, "the flow transformer");
}

void flow_free(flow_transformer *f) {
    runner_free(f->run);
    mem_free(f->frequencies);
    mem_free(f->features);
    mem_free(f->staging);
    mem_free(f->shares);
    *f = (flow_transformer){0};
}

keel_status flow_begin(flow_transformer *f, const flow_window *windows, size_t count,
                       keel_error *err) {
    size_t width = input_width(&f->config), own = f->config.condition_width, rows = 0;
    memcpy(f->windows, windows, count * sizeof *windows);
    f->window_count = count;
    token_run runs[MAX_TAKES_IN_PASS * GUIDED_SEQUENCES];
    for (size_t sequence = 0; sequence < count * f->sequences; sequence++) {
        const flow_window *w = &windows[sequence / f->sequences];
        runs[sequence] = (token_run){.sequence = sequence, .count = w->latents + 1};
        for (size_t i = 0; i <= w->latents; i++, rows++) {
            float *row = f->staging + rows * width;
            memset(row, 0, width * sizeof(float));
            if (i && sequence % f->sequences == 0)
                memcpy(row + width - own, w->condition + (i - 1) * own, own * sizeof(float));
            f->shares[2 * rows] = i != 0;
            f->shares[2 * rows + 1] = i == 0;
        }
    }
    symbol_sizes sizes = {0};
    sizes.of[f->rows] = rows;
    TRY(runner_begin(f->run, sizes, err));
    TRY(runner_write_layout(f->run, &f->layout, runs, count * f->sequences, err));
    return runner_write(f->run, f->time_shares, f->shares, err);
}

keel_status flow_velocity(flow_transformer *f, float time, keel_error *err) {
    size_t pairs = f->config.time_features / 2;
    for (size_t i = 0; i < pairs; i++) {
        float angle = (float)(2 * M_PI) * time * f->frequencies[i];
        f->features[i] = cosf(angle);
        f->features[pairs + i] = sinf(angle);
    }
    size_t channels = f->config.channels, sequences = f->window_count * f->sequences;
    for (size_t sequence = 0, row = 1; sequence < sequences; sequence++, row++) {
        const flow_window *w = &f->windows[sequence / f->sequences];
        for (size_t i = 0; i < w->latents; i++, row++)
            memcpy(f->staging + row * input_width(&f->config), w->x + i * channels,
                   channels * sizeof(float));
    }
    TRY(runner_write(f->run, f->time, f->features, err));
    TRY(runner_write(f->run, f->inputs, f->staging, err));
    TRY(runner_run(f->run, err));
    for (size_t sequence = 0, row = 1; sequence < sequences; sequence++) {
        const flow_window *w = &f->windows[sequence / f->sequences];
        TRY(runner_read(f->run, f->velocity, row, w->latents,
                        w->velocity + sequence % f->sequences * w->latents * channels, err));
        row += w->latents + 1;
    }
    return KEEL_OK;
}
