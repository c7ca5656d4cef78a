#include "music/vae_encoder.h"

#include "base/alloc.h"
#include "music/audio.h"

/* The default tile. Longer ones repeat less work at their edges, and need more memory. */
enum { TILE_FRAMES = 250, MAX_FRAME_SAMPLES = 1 << 14 };

static size_t block_stride(network *net, size_t index) {
    network_scope(net, "encoder.block.%zu.", index);
    return MAX(layer_conv_kernel(net, "conv1") / 4 * 2, 2);
}

/* `rows` are those that come out. */
static value_id block(network *net, value_id x, row_count rows, size_t stride, value_id halves[2]) {
    x = codec_residual_units(net, x, SNAKE_LOGARITHMIC);
    x = codec_snake(net, "snake1", x, SNAKE_LOGARITHMIC);
    for (size_t half = 0; half < 2; half++)
        halves[half] = build_input(&net->b, "rows", TYPE_I32, rows, stride / 2);
    return layer_conv_strided(net, "conv1", x, halves);
}

/* Adds up the convolutions' paddings, each in the samples that one of its rows stands for. That
 * overstates a strided one's by half a stride. */
static size_t reach_in_frames(const vae_encoder *e) {
    const graph *g = e->run->net.graph;
    size_t samples = 0, all = runner_rows(e->run, e->samples);
    for (size_t i = 0; i < g->node_count; i++)
        if (g->nodes[i].op == OP_CONV)
            samples += g->nodes[i].conv.padding * (all / runner_rows(e->run, g->nodes[i].result));
    return ceil_div(samples, e->frame_samples);
}

static keel_status build(const gguf_file *file, size_t run_frames, vae_encoder *e,
                         keel_error *err) {
    *e = (vae_encoder){.run_frames = run_frames, .frame_samples = 1};
    TRY(runner_create(file, "the VAE's encoder", &e->run, err));
    network *net = &e->run->net;
    e->block_count = codec_count_blocks(net, "encoder.block");
    for (size_t i = 0; i < e->block_count && e->frame_samples <= MAX_FRAME_SAMPLES; i++)
        e->frame_samples *= block_stride(net, i);
    if (e->frame_samples > MAX_FRAME_SAMPLES)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use the model's published files",
                    "%s: a frame of %s has more than %d samples", gguf_path(file), net->title,
                    MAX_FRAME_SAMPLES);

    row_count frames = build_symbol(&net->b, run_frames);
    e->frames = frames.symbol;
    size_t rows = e->frame_samples;
    e->samples = build_input(&net->b, "samples", TYPE_F32, build_multiple(&net->b, frames, rows),
                             AUDIO_CHANNELS);
    network_scope(net, "encoder.");
    value_id x = layer_conv(net, "conv1", e->samples, 1);
    for (size_t i = 0; i < e->block_count && !network_failed(net); i++) {
        size_t stride = block_stride(net, i);
        rows /= stride;
        x = block(net, x, build_multiple(&net->b, frames, rows), stride, e->halves[i]);
        net->b.layer++;
    }
    network_scope(net, "encoder.");
    x = codec_snake(net, "snake1", x, SNAKE_LOGARITHMIC);
    e->moments = layer_conv(net, "conv2", x, 1);
    build_output(&net->b, "means and scales", e->moments);
    TRY(runner_finish(e->run, err));
    e->channels = network_cols(net, e->moments) / 2;
    e->reach = reach_in_frames(e);
    return KEEL_OK;
}

keel_status vae_encoder_create(const gguf_file *file, size_t tile_frames, vae_encoder *e,
                               keel_error *err) {
    /* A graph of one frame tells how large a tile's must be. */
    TRY(build(file, 1, e, err));
    runner_free(e->run);
    return build(file, (tile_frames ? tile_frames : TILE_FRAMES) + 2 * e->reach, e, err);
}

/* For one run. */
typedef struct {
    float *samples, *moments;
    int32_t *rows;
} staging;

size_t vae_encoder_host_floats(const vae_encoder *e) {
    return e->run_frames * (e->frame_samples * (AUDIO_CHANNELS + 1) + 2 * e->channels);
}

static keel_status write_halves(vae_encoder *e, const value_id halves[2], int32_t *rows,
                                keel_error *err) {
    size_t size = network_cols(&e->run->net, halves[0]);
    size_t count = runner_rows(e->run, halves[0]) * size;
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < count; i++) rows[i] = (int32_t)(i + (i / size + half) * size);
        TRY(runner_write(e->run, halves[half], rows, err));
    }
    return KEEL_OK;
}

static keel_status run_frames(vae_encoder *e, size_t frames, staging s, keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[e->frames] = frames;
    TRY(runner_begin(e->run, sizes, err));
    TRY(runner_write(e->run, e->samples, s.samples, err));
    for (size_t i = 0; i < e->block_count; i++) TRY(write_halves(e, e->halves[i], s.rows, err));
    TRY(runner_run(e->run, err));
    return runner_read(e->run, e->moments, 0, frames, s.moments, err);
}

/* The staged samples are those of the frames [from, to), and `done` frames are finished. */
static keel_status run_tiles(vae_encoder *e, sample_source source, size_t frames, float *latents,
                             staging s, progress_handler progress, keel_error *err) {
    size_t frame_floats = e->frame_samples * AUDIO_CHANNELS;
    size_t moment_floats = network_cols(&e->run->net, e->moments);
    for (size_t from = 0, to = 0, done = 0;;) {
        if (!progress_report(progress, "encoding", done, frames))
            return FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "interrupted");
        if (done == frames) return KEEL_OK;
        size_t kept = MIN(to, 2 * e->reach), fresh = MIN(e->run_frames - kept, frames - to);
        memmove(s.samples, s.samples + (to - kept - from) * frame_floats,
                kept * frame_floats * sizeof *s.samples);
        TRY(source.read(source.user, to * e->frame_samples, fresh * e->frame_samples,
                        s.samples + kept * frame_floats, err));
        from = to - kept;
        to += fresh;
        TRY(run_frames(e, to - from, s, err));
        for (; done < (to == frames ? to : to - e->reach); done++)
            memcpy(latents + done * e->channels, s.moments + (done - from) * moment_floats,
                   e->channels * sizeof *latents);
    }
}

keel_status vae_encode(vae_encoder *e, sample_source source, size_t frames, float *latents,
                       progress_handler progress, keel_error *err) {
    size_t samples = e->run_frames * e->frame_samples;
    staging s = {.samples = NEW_ARRAY(float, samples *AUDIO_CHANNELS),
                 .moments = NEW_ARRAY(float, e->run_frames *network_cols(&e->run->net, e->moments)),
                 .rows = NEW_ARRAY(int32_t, samples)};
    keel_status status = s.samples && s.moments && s.rows
                             ? run_tiles(e, source, frames, latents, s, progress, err)
                             : FAIL_MEMORY(err, "a tile of audio");
    mem_free(s.samples);
    mem_free(s.moments);
    mem_free(s.rows);
    return status;
}
