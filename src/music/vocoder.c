#include "music/vocoder.h"

#include "base/alloc.h"
#include "music/codec_layers.h"

/* The default tile. Longer ones repeat less work at their edges, and need more memory. */
enum { TILE_SAMPLES = 1 << 19, TILE_FRAMES = 700 };

enum { SIDES = AUDIO_CHANNELS };

/* The two decoders differ in little but their names. */
typedef struct {
    const char *title, *scope;
    const char *projection; /* before the first convolution, or NULL */
    const char *first_conv, *blocks, *last_snake, *last_conv;
    snake_kind snake;
    bool ends_in_tanh; /* otherwise it ends in a convolution with no bias */
    size_t passes;
} vocoder_design;

static const vocoder_design designs[] = {
    [VOCODER_OOBLECK] = {"the VAE", "decoder.", NULL, "conv1", "block", "snake1", "conv2",
                         .snake = SNAKE_LOGARITHMIC, .passes = 1},
    [VOCODER_MINIMAX] = {"the vocoder", "", "dec_in_proj", "conv_in", "blocks", "snake_out",
                         "conv_out", .snake = SNAKE_PLAIN, .ends_in_tanh = true, .passes = SIDES},
};

static value_id block(network *net, const vocoder_design *design, value_id x) {
    x = codec_snake(net, "snake1", x, design->snake);
    x = layer_conv_transposed(net, "conv_t1", x);
    return codec_residual_units(net, x, design->snake);
}

static value_id decoder(network *net, const vocoder_design *design, value_id x) {
    if (design->projection) x = layer_conv(net, design->projection, x, 1);
    x = layer_conv(net, design->first_conv, x, 1);
    for (size_t i = 0, count = codec_count_blocks(net, design->blocks); i < count; i++) {
        network_scope(net, "%s%s.%zu.", design->scope, design->blocks, i);
        net->b.layer++;
        x = block(net, design, x);
    }
    network_scope(net, "%s", design->scope);
    x = codec_snake(net, design->last_snake, x, design->snake);
    if (!design->ends_in_tanh) return layer_conv_without_bias(net, design->last_conv, x);
    x = layer_conv(net, design->last_conv, x, 1);
    return build_soft_cap(&net->b, x, 1);
}

/* Works back from a frame's samples, through the chain of convolutions. */
static size_t reach_in_frames(const graph *g) {
    size_t rows = 0;
    for (size_t i = g->node_count; i--;)
        if (g->nodes[i].op == OP_CONV)
            rows = ceil_div(rows, g->nodes[i].conv.phases) + g->nodes[i].conv.padding;
    return rows;
}

static keel_status build(const gguf_file *file, const vocoder_design *design, size_t run_frames,
                         vocoder *v, keel_error *err) {
    *v = (vocoder){.passes = design->passes, .run_frames = run_frames};
    TRY(runner_create(file, design->title, &v->run, err));
    network *net = &v->run->net;
    network_scope(net, "%s", design->scope);
    size_t inputs =
        layer_conv_inputs(net, design->projection ? design->projection : design->first_conv);
    row_count frames = build_symbol(&net->b, run_frames);
    v->frames = frames.symbol;
    v->latents = build_input(&net->b, "latents", TYPE_F32, frames, inputs);
    v->samples = decoder(net, design, v->latents);
    build_output(&net->b, "samples", v->samples);
    v->reach = reach_in_frames(&net->b.made);
    TRY(runner_finish(v->run, err));
    v->channels = inputs * v->passes;
    v->frame_samples = runner_rows(v->run, v->samples) / run_frames;
    size_t sides = network_cols(net, v->samples) * v->passes;
    if (sides == SIDES) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use the model's published files",
                "%s: %s makes %zu audio channels, but keel needs %d", gguf_path(file), net->title,
                sides, SIDES);
}

keel_status vocoder_create(const gguf_file *file, vocoder_kind kind, size_t tile_frames, vocoder *v,
                           keel_error *err) {
    /* A graph of one frame tells how large a tile's must be. */
    keel_status status = build(file, &designs[kind], 1, v, err);
    if (status == KEEL_OK) {
        if (!tile_frames) tile_frames = MIN(ceil_div(TILE_SAMPLES, v->frame_samples), TILE_FRAMES);
        size_t run_frames = tile_frames + 2 * v->reach;
        vocoder_free(v);
        status = build(file, &designs[kind], run_frames, v, err);
    }
    if (status != KEEL_OK) vocoder_free(v);
    return status;
}

void vocoder_free(vocoder *v) {
    runner_free(v->run);
    *v = (vocoder){0};
}

/* A run takes the frames [from, to), and finishes [first, end). */
typedef struct {
    size_t from, first, end, to;
} tile;

/* `staging` has room for a run's latents, and for its samples; `samples` gets those it finishes. */
static keel_status run_tile(vocoder *v, tile t, const float *latents, float *staging,
                            float *samples, keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[v->frames] = t.to - t.from;
    TRY(runner_begin(v->run, sizes, err));
    size_t inputs = v->channels / v->passes, outputs = SIDES / v->passes;
    size_t count = (t.end - t.first) * v->frame_samples;
    for (size_t pass = 0; pass < v->passes; pass++) {
        for (size_t frame = t.from; frame < t.to; frame++)
            memcpy(staging + (frame - t.from) * inputs,
                   latents + frame * v->channels + pass * inputs, inputs * sizeof *staging);
        TRY(runner_write(v->run, v->latents, staging, err));
        TRY(runner_run(v->run, err));
        TRY(runner_read(v->run, v->samples, (t.first - t.from) * v->frame_samples, count, staging,
                        err));
        for (size_t i = 0; i < count * outputs; i++) samples[i * v->passes + pass] = staging[i];
    }
    return KEEL_OK;
}

static size_t staging_floats(const vocoder *v) {
    return v->run_frames * MAX(v->channels, v->frame_samples * SIDES);
}

size_t vocoder_host_floats(const vocoder *v) {
    return 2 * staging_floats(v);
}

static keel_status run_tiles(vocoder *v, latent_span span, float *staging, sample_sink sink,
                             progress_handler progress, keel_error *err) {
    float *samples = staging + staging_floats(v);
    size_t last_needed = MIN(span.end + v->reach, span.frames);
    for (tile t = {.first = span.first};; t.first = t.end) {
        if (!progress_report(progress, "decoding", t.first - span.first, span.end - span.first))
            return FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "interrupted");
        if (t.first == span.end) return KEEL_OK;
        t.from = t.first - MIN(t.first, v->reach);
        t.to = MIN(t.from + v->run_frames, last_needed);
        t.end = t.to == last_needed ? span.end : t.to - v->reach;
        TRY(run_tile(v, t, span.latents, staging, samples, err));
        TRY(sink.take(sink.user, samples, (t.end - t.first) * v->frame_samples, err));
    }
}

keel_status vocoder_decode(vocoder *v, latent_span span, sample_sink sink,
                           progress_handler progress, keel_error *err) {
    float *staging = NEW_ARRAY(float, vocoder_host_floats(v));
    if (!staging) return FAIL_MEMORY(err, "a tile of audio");
    keel_status status = run_tiles(v, span, staging, sink, progress, err);
    mem_free(staging);
    return status;
}

static keel_status append_to_audio(void *file, const float *samples, size_t count,
                                   keel_error *err) {
    return audio_append(file, samples, count, err);
}

sample_sink sink_into_audio(audio_file *file) {
    return (sample_sink){append_to_audio, file};
}
