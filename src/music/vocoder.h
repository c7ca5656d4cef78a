/* Turns latent frames into stereo samples: ACE-Step's Oobleck VAE decoder, or MiniMax Music 3's
 * vocoder. All sizes come from the tensors. It works in overlapping tiles, so its memory does not
 * grow with the song, and the samples are those of one pass over all the frames. */
#pragma once

#include "music/audio.h"
#include "runtime/runner.h"

typedef enum { VOCODER_OOBLECK, VOCODER_MINIMAX } vocoder_kind;

typedef struct {
    runner *run;          /* finished: the caller places, loads and unloads it */
    size_t channels;      /* of a latent frame; for MiniMax, of both sides together */
    size_t frame_samples; /* for each side, from one frame */

    /* The rest is its own. */
    size_t passes;     /* 1, or one for each side */
    size_t run_frames; /* the most that a run takes */
    size_t reach;      /* frames to each side that affect a frame's samples */
    symbol_id frames;
    value_id latents, samples;
} vocoder;

/* `tile_frames` is how many frames a tile finishes, or zero for the default. It borrows the file. A
 * failure leaves nothing to free. */
keel_status vocoder_create(const gguf_file *file, vocoder_kind kind, size_t tile_frames, vocoder *v,
                           keel_error *err);
void vocoder_free(vocoder *v); /* one that is {0} too */

/* The frames [first, end) are heard. Those around them only bear on their samples. */
typedef struct {
    const float *latents; /* [frames][channels] */
    size_t frames, first, end;
} latent_span;

/* Takes each tile's samples in turn, as [count][2]: left, then right. */
typedef struct {
    keel_status (*take)(void *user, const float *samples, size_t count, keel_error *err);
    void *user;
} sample_sink;

sample_sink sink_into_audio(audio_file *file);

/* Progress is in frames; a cancel is KEEL_ERROR_CANCELLED. */
keel_status vocoder_decode(vocoder *v, latent_span span, sample_sink sink,
                           progress_handler progress, keel_error *err);

/* What vocoder_decode allocates, besides the network's memory. */
size_t vocoder_host_floats(const vocoder *v);
