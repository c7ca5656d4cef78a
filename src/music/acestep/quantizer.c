#include "music/acestep/quantizer.h"

#include <math.h>

#include "base/alloc.h"

/* Each code is a sequence of its own: a learned token, whose result is kept, and then its frames.
 */
enum { RUN_CODES = 100 };

keel_status ace_quantizer_create(const ace_config *config, ace_quantizer *q, keel_error *err) {
    *q = (ace_quantizer){.config = config};
    TRY(runner_create(config->file, "the audio tokenizer", &q->run, err));
    network *net = &q->run->net;
    builder *b = &net->b;
    size_t length = config->frames_per_code + 1;
    row_count rows = build_symbol(b, RUN_CODES * length);
    q->rows = rows.symbol;
    q->layout = layout_create(net, rows, RUN_CODES, length);
    q->frames = build_input(b, "frames", TYPE_F32, rows, config->channels);
    q->zeros = build_input(b, "zeros", TYPE_I32, rows, 1);
    q->shares = build_input(b, "shares", TYPE_F32, rows, 2);
    value_id x = layer_linear(net, "tokenizer.audio_acoustic_proj", q->frames);

    network_scope(net, "tokenizer.attention_pooler.");
    x = layer_linear(net, "embed_tokens", x);
    size_t width = network_cols(net, x);
    value_id token = network_vector(net, "special_token", width);
    x = layer_mix_rows(net, x, token, q->zeros, q->shares);
    x = ace_encoder_stack(net, config, config->detokenizer_layers, &q->layout, x);

    network_scope(net, "tokenizer.quantizer.");
    network_matrix(net, "project_in.weight", config->level_count, width); /* for its shape */
    q->digits = layer_linear(net, "project_in", x);
    build_output(b, "digits", q->digits);
    return runner_finish(q->run, err);
}

/* Finite scalar quantization, with the soft clamp that the model was trained with. */
static int32_t round_to_code(const ace_config *config, const float *digits) {
    size_t code = 0;
    for (size_t i = config->level_count; i--;) {
        double top = (double)config->levels[i] - 1, limit = 1 + 1 / top;
        double clamped = fmax(-1, fmin(limit * tanh(digits[i] / limit), 1));
        code = code * config->levels[i] + (size_t)(top * (clamped + 1) / 2 + 0.5);
    }
    return (int32_t)code;
}

/* `staging` has room for a run's frames. */
static keel_status run_codes(ace_quantizer *q, const float *frames, size_t count, float *staging,
                             keel_error *err) {
    size_t length = q->config->frames_per_code + 1, channels = q->config->channels;
    size_t code_floats = q->config->frames_per_code * channels;
    token_run runs[RUN_CODES];
    for (size_t i = 0; i < count; i++) runs[i] = (token_run){.sequence = i, .count = length};
    symbol_sizes sizes = {0};
    sizes.of[q->rows] = count * length;
    TRY(runner_begin(q->run, sizes, err));
    TRY(runner_write_layout(q->run, &q->layout, runs, count, err));
    for (size_t row = 0; row < count * length; row++) {
        staging[2 * row] = row % length != 0;
        staging[2 * row + 1] = row % length == 0;
    }
    TRY(runner_write(q->run, q->shares, staging, err));
    for (size_t i = 0; i < count; i++)
        memcpy(staging + (i * length + 1) * channels, frames + i * code_floats,
               code_floats * sizeof *frames);
    TRY(runner_write(q->run, q->frames, staging, err));
    TRY(runner_run(q->run, err));
    return runner_read(q->run, q->digits, 0, count * length, staging, err);
}

keel_status ace_quantize(ace_quantizer *q, const float *frames, size_t count, int32_t *codes,
                         float *digits, const music_job *job, keel_error *err) {
    const ace_config *config = q->config;
    size_t length = config->frames_per_code + 1, levels = config->level_count;
    float *staging = NEW_ARRAY(float, RUN_CODES *length *MAX(config->channels, ACE_MAX_LEVELS));
    keel_status status = staging ? KEEL_OK : FAIL_MEMORY(err, "the frames to tokenize");
    for (size_t done = 0, run = 0; status == KEEL_OK; done += run) {
        status = music_progress(job, "tokenizing", done, count, err);
        if (status != KEEL_OK || done == count) break;
        run = MIN(count - done, RUN_CODES);
        status = run_codes(q, frames + done * config->frames_per_code * config->channels, run,
                           staging, err);
        for (size_t i = 0; status == KEEL_OK && i < run; i++) {
            const float *found = staging + i * length * levels;
            codes[done + i] = round_to_code(config, found);
            if (digits) memcpy(digits + (done + i) * levels, found, levels * sizeof *found);
        }
    }
    mem_free(staging);
    return status;
}
