/* Turns stereo samples into latent frames: the mean that ACE-Step's Oobleck VAE gives. Like the
 * vocoder, it works in overlapping tiles, and its frames are those of one pass over all the sound.
 */
#pragma once

#include "music/codec_layers.h"
#include "runtime/runner.h"

typedef struct {
    runner *run;          /* finished: the caller places, loads and frees it */
    size_t channels;      /* of a latent frame */
    size_t frame_samples; /* for each side, in one frame */

    /* The rest is its own. */
    size_t run_frames; /* the most that a run takes */
    size_t reach;      /* frames to each side whose samples affect a frame */
    size_t block_count;
    symbol_id frames;
    value_id samples, halves[MAX_CODEC_BLOCKS][2], moments;
} vae_encoder;

/* `tile_frames` is how many frames a tile finishes, or zero for the default. It borrows the file.
 * Free `run` even after a failure. */
keel_status vae_encoder_create(const gguf_file *file, size_t tile_frames, vae_encoder *e,
                               keel_error *err);

/* Gives [count][2] samples. It is asked for each once, in order. */
typedef struct {
    keel_status (*read)(void *user, size_t first, size_t count, float *samples, keel_error *err);
    void *user;
} sample_source;

/* `latents` is [frames][channels]. Progress is in frames; a cancel is KEEL_ERROR_CANCELLED. */
keel_status vae_encode(vae_encoder *e, sample_source source, size_t frames, float *latents,
                       progress_handler progress, keel_error *err);

/* What vae_encode allocates, besides the network's memory. */
size_t vae_encoder_host_floats(const vae_encoder *e);
