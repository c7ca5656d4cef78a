/* Turns latent frames into stereo samples: ACE-Step's Oobleck VAE decoder, or MiniMax Music 3's
 * vocoder. All sizes come from the tensors. It works in overlapping tiles, so its memory does not
 * grow with the song, and the samples are those of one pass over all the frames. */
#pragma once

#include "music/network.h"

typedef enum { VOCODER_OOBLECK, VOCODER_MINIMAX } vocoder_kind;

typedef struct {
    network *net;         /* finished: the caller places, loads and unloads it */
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

/* `latents` is [frames][channels], and `samples` is [frames * frame_samples][2], left then right.
 * Progress is in frames; a cancel is KEEL_ERROR_CANCELLED. */
keel_status vocoder_decode(vocoder *v, const float *latents, size_t frames, float *samples,
                           progress_handler progress, keel_error *err);
