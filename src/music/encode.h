/* Turns stereo samples into the bytes of a WAV or MP3 file. */
#pragma once

#include "music/audio.h"
#include "os/file.h"

enum { BLOCK_FRAMES = 8192 };

/* Fill in the first four, and zero the rest. */
typedef struct {
    atomic_file *out;
    audio_settings settings;
    uint32_t sample_rate;
    bool keeps_level; /* full scale is a power of two, as it was when the samples were read */
    size_t frames;    /* in all */
    struct lame_global_struct *lame;
    uint8_t bytes[BLOCK_FRAMES * AUDIO_CHANNELS * sizeof(float)];
} audio_encoder;

/* Refuses a rate or a length that the format cannot hold. Otherwise it bounds the file's size. */
keel_status encoded_size(audio_settings settings, uint32_t sample_rate, size_t frames,
                         uint64_t *bytes, keel_error *err);

keel_status encode_start(audio_encoder *enc, keel_error *err);

/* At most BLOCK_FRAMES, which lie within [-1, 1] for all formats but AUDIO_WAV32. */
keel_status encode_block(audio_encoder *enc, const float *samples, size_t frames, keel_error *err);
keel_status encode_finish(audio_encoder *enc, keel_error *err);
void encode_release(audio_encoder *enc);
