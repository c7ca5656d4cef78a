#include "music/minimax/condition.h"

#include <math.h>

#include "base/alloc.h"
#include "nn/layers.h"

static keel_status read_shares(condition_encoder *c, const gguf_file *file, size_t count,
                               keel_error *err) {
    float *logits, *scale = NULL;
    keel_status status =
        tensor_read_floats(file, "layer_weight_logits", SHAPE(count), &logits, err);
    if (status == KEEL_OK) status = tensor_read_floats(file, "layer_scale", SHAPE(1), &scale, err);
    for (size_t i = 0; status == KEEL_OK && i < count; i++) {
        double sum = 0;
        for (size_t j = 0; j < count; j++) sum += exp((double)logits[j] - logits[i]);
        c->shares[i] = (float)(*scale / sum);
    }
    mem_free(logits);
    mem_free(scale);
    return status;
}

keel_status condition_create(condition_encoder *c, const gguf_file *file,
                             const minimax_config *config, size_t most_frames, keel_error *err) {
    *c = (condition_encoder){.config = config->condition, .width = config->depth.width};
    TRY(read_shares(c, file, config->depth.codebooks, err));
    TRY(runner_create(file, "the condition encoder", &c->run, err));
    builder *b = &c->run->net.b;
    row_count frames = build_symbol(b, most_frames);
    c->frames = frames.symbol;
    c->mixed = build_input(b, "hidden states", TYPE_F32, frames, c->width);
    c->projected = layer_conv(&c->run->net, "proj", c->mixed, 1);
    build_output(b, "condition", c->projected);
    TRY(runner_finish(c->run, err));
    c->output_width = network_cols(&c->run->net, c->projected);
    c->staging = NEW_ARRAY(float, most_frames * c->output_width);
    return c->staging ? KEEL_OK : FAIL_MEMORY(err, "the condition encoder");
}

void condition_free(condition_encoder *c) {
    runner_free(c->run);
    mem_free(c->staging);
    *c = (condition_encoder){0};
}

size_t latents_of(const condition_config *config, size_t frames) {
    double latents = (double)(frames * config->output_rate) / (double)config->input_rate *
                     (double)config->input_hop / (double)config->output_hop;
    return MAX((size_t)latents, 1);
}

void condition_mix(const condition_encoder *c, size_t book, const float *state, float *mixed) {
    for (size_t i = 0; i < c->width; i++) mixed[i] += c->shares[book] * state[i];
}

keel_status condition_encode(condition_encoder *c, const float *mixed, size_t frames,
                             float *condition, keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[c->frames] = frames;
    TRY(runner_begin(c->run, sizes, err));
    TRY(runner_write(c->run, c->mixed, mixed, err));
    TRY(runner_run(c->run, err));
    TRY(runner_read(c->run, c->projected, 0, frames, c->staging, err));
    /* In F32, as PyTorch has it: exact arithmetic would pick another frame at some edges. */
    size_t latents = latents_of(&c->config, frames), width = c->output_width;
    float pace = (float)frames / (float)latents;
    for (size_t i = 0; i < latents; i++) {
        size_t frame = MIN((size_t)((float)i * pace), frames - 1);
        memcpy(condition + i * width, c->staging + frame * width, width * sizeof(float));
    }
    return KEEL_OK;
}
