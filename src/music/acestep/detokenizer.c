#include "music/acestep/detokenizer.h"

#include "base/alloc.h"

/* Each code is a sequence of its own, and so takes a whole page of keys. */
enum { RUN_CODES = 100 };

keel_status ace_detokenizer_create(const ace_config *config, ace_detokenizer *d, keel_error *err) {
    *d = (ace_detokenizer){.config = config};
    TRY(runner_create(config->file, "the detokenizer", &d->run, err));
    network *net = &d->run->net;
    builder *b = &net->b;
    row_count rows = build_symbol(b, RUN_CODES * config->frames_per_code);
    d->rows = rows.symbol;
    d->layout = layout_create(net, rows, RUN_CODES, config->frames_per_code);
    d->digits = build_input(b, "digits", TYPE_F32, rows, config->level_count);
    value_id x = layer_linear(net, "tokenizer.quantizer.project_out", d->digits);

    network_scope(net, "detokenizer.");
    size_t width = network_side(net, "norm.weight", 0);
    network_matrix(net, "proj_out.weight", config->channels, width); /* for its shape */
    value_id table = network_matrix(net, "special_tokens", config->frames_per_code, width);
    value_id places = build_gather(b, table, d->layout.positions);
    x = layer_linear(net, "embed_tokens", x);
    x = build_add(b, x, places);
    x = ace_encoder_stack(net, config, config->detokenizer_layers, &d->layout, x);
    d->frames = layer_linear(net, "proj_out", x);
    build_output(b, "frames", d->frames);
    return runner_finish(d->run, err);
}

/* Finite scalar quantization: each digit picks one of its evenly spaced levels from -1 to 1. */
static void spell_code(const ace_config *config, size_t code, float *digits) {
    for (size_t i = 0; i < config->level_count; i++) {
        size_t levels = config->levels[i];
        digits[i] = (float)(code % levels) * (2.0f / (float)(levels - 1)) - 1;
        code /= levels;
    }
}

static keel_status run_codes(ace_detokenizer *d, const int32_t *codes, size_t count, float *digits,
                             float *frames, keel_error *err) {
    const ace_config *config = d->config;
    size_t rows = count * config->frames_per_code;
    token_run runs[RUN_CODES];
    for (size_t i = 0; i < count; i++) runs[i] = (token_run){i, 0, config->frames_per_code};
    for (size_t row = 0; row < rows; row++)
        spell_code(config, (size_t)codes[row / config->frames_per_code],
                   digits + row * config->level_count);
    symbol_sizes sizes = {0};
    sizes.of[d->rows] = rows;
    TRY(runner_begin(d->run, sizes, err));
    TRY(runner_write_layout(d->run, &d->layout, runs, count, err));
    TRY(runner_write(d->run, d->digits, digits, err));
    TRY(runner_run(d->run, err));
    return runner_read(d->run, d->frames, 0, rows, frames, err);
}

keel_status ace_detokenize(ace_detokenizer *d, const int32_t *codes, size_t count, float *frames,
                           const music_job *job, keel_error *err) {
    const ace_config *config = d->config;
    float *digits = NEW_ARRAY(float, RUN_CODES * config->frames_per_code * config->level_count);
    keel_status status = digits ? KEEL_OK : FAIL_MEMORY(err, "the codes' digits");
    for (size_t done = 0; status == KEEL_OK; done = MIN(done + RUN_CODES, count)) {
        status = music_progress(job, "sketch", done, count, err);
        if (status != KEEL_OK || done == count) break;
        status = run_codes(d, codes + done, MIN(count - done, RUN_CODES), digits,
                           frames + done * config->frames_per_code * config->channels, err);
    }
    mem_free(digits);
    return status;
}
