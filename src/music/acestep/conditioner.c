#include "music/acestep/conditioner.h"

#include "base/alloc.h"

static void build_lyrics(ace_conditioner *c, size_t most) {
    network *net = &c->run->net;
    row_count rows = build_symbol(&net->b, most);
    c->lyric_rows = rows.symbol;
    c->lyric_layout = layout_create(net, rows, 1, most);
    c->lyrics = build_input(&net->b, "lyrics", TYPE_F32, rows, c->text_width);
    network_scope(net, "encoder.lyric_encoder.");
    value_id x = layer_linear(net, "embed_tokens", c->lyrics);
    c->encoded_lyrics =
        ace_encoder_stack(net, c->config, c->config->lyric_layers, &c->lyric_layout, x);
    build_output(&net->b, "encoded lyrics", c->encoded_lyrics);
}

/* Every file has the learned first token, but only the XL models use it. */
static void build_timbre(ace_conditioner *c) {
    network *net = &c->run->net;
    const ace_config *config = c->config;
    row_count rows = fixed_rows(ACE_TIMBRE_FRAMES + config->is_xl);
    c->timbre_layout = layout_create(net, rows, 1, rows.fixed);
    c->timbre = build_input(&net->b, "timbre", TYPE_F32, rows, config->channels);
    network_scope(net, "encoder.timbre_encoder.");
    value_id x = layer_linear(net, "embed_tokens", c->timbre);
    if (config->is_xl) {
        value_id token = network_vector(net, "special_token", c->width);
        value_id zeros = c->timbre_layout.sequences;
        c->timbre_shares = build_input(&net->b, "shares", TYPE_F32, rows, 2);
        x = layer_mix_rows(net, x, token, zeros, c->timbre_shares);
    }
    c->encoded_timbre = ace_encoder_stack(net, config, config->timbre_layers, &c->timbre_layout, x);
    build_output(&net->b, "encoded timbre", c->encoded_timbre);
}

static void build_text(ace_conditioner *c, size_t most) {
    network *net = &c->run->net;
    row_count rows = build_symbol(&net->b, most);
    c->text_rows = rows.symbol;
    c->text = build_input(&net->b, "text", TYPE_F32, rows, c->text_width);
    network_scope(net, "encoder.");
    c->encoded_text = layer_linear_without_bias(net, "text_projector", c->text);
    build_output(&net->b, "encoded text", c->encoded_text);
}

keel_status ace_conditioner_create(const ace_config *config, size_t most_lyric_rows,
                                   size_t most_text_rows, ace_conditioner *c, keel_error *err) {
    *c = (ace_conditioner){.config = config};
    TRY(runner_create(config->file, "the condition encoder", &c->run, err));
    network *net = &c->run->net;
    c->text_width = network_side(net, "encoder.text_projector.weight", 0);
    c->width = network_side(net, "encoder.text_projector.weight", 1);
    /* These fix the width of each kind of row. */
    network_matrix(net, "encoder.lyric_encoder.embed_tokens.weight", c->width, c->text_width);
    network_matrix(net, "encoder.timbre_encoder.embed_tokens.weight", c->width, config->channels);
    build_lyrics(c, most_lyric_rows);
    build_timbre(c);
    build_text(c, most_text_rows);
    return runner_finish(c->run, err);
}

static keel_status write_timbre(ace_conditioner *c, const float *timbre, keel_error *err) {
    size_t rows = runner_rows(c->run, c->timbre), channels = c->config->channels;
    TRY(runner_write_layout(c->run, &c->timbre_layout, &(token_run){.count = rows}, 1, err));
    if (c->config->is_xl) {
        float shares[ACE_TIMBRE_FRAMES + 1][2] = {{0, 1}};
        for (size_t i = 1; i < rows; i++) shares[i][0] = 1;
        TRY(runner_write(c->run, c->timbre_shares, shares, err));
    }
    float *frames = NEW_ARRAY(float, rows *channels);
    if (!frames) return FAIL_MEMORY(err, "the timbre");
    float *own = frames + c->config->is_xl * channels;
    if (timbre) memcpy(own, timbre, ACE_TIMBRE_FRAMES * channels * sizeof *own);
    keel_status status =
        timbre ? KEEL_OK : ace_fill_silence(c->config, 0, ACE_TIMBRE_FRAMES, own, err);
    if (status == KEEL_OK) status = runner_write(c->run, c->timbre, frames, err);
    mem_free(frames);
    return status;
}

keel_status ace_condition(ace_conditioner *c, const ace_texts *texts, float *condition,
                          keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[c->lyric_rows] = texts->lyric_rows;
    sizes.of[c->text_rows] = texts->text_rows;
    TRY(runner_begin(c->run, sizes, err));
    TRY(runner_write_layout(c->run, &c->lyric_layout, &(token_run){.count = texts->lyric_rows}, 1,
                            err));
    TRY(runner_write(c->run, c->lyrics, texts->lyrics, err));
    TRY(runner_write(c->run, c->text, texts->text, err));
    TRY(write_timbre(c, texts->timbre, err));
    TRY(runner_run(c->run, err));
    float *timbre = condition + texts->lyric_rows * c->width;
    TRY(runner_read(c->run, c->encoded_lyrics, 0, texts->lyric_rows, condition, err));
    TRY(runner_read(c->run, c->encoded_timbre, 0, 1, timbre, err));
    return runner_read(c->run, c->encoded_text, 0, texts->text_rows, timbre + c->width, err);
}
