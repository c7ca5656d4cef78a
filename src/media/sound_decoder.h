/* Decodes a sound file in memory, at its own rate and with its own channels. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

#define REMEDY_CONVERT "convert it, as with `ffmpeg -i FILE song.flac`"

typedef struct {
    const char *extension; /* the usual one of its format */
    long rate;
    int channels;
    bool is_ogg; /* which has its own order of channels */

    slice file;
    size_t place;        /* how far the library has read */
    int64_t frames_left; /* at most, by its header */
    struct sf_private_tag *sndfile;
    struct mpg123_handle_struct *mpeg;
} sound_decoder;

/* It must not move afterwards. Close it even after a failure. */
keel_status sound_decoder_open(slice file, sound_decoder *d, keel_error *err);
void sound_decoder_close(sound_decoder *d); /* one that is {0} too */

/* `samples` is [most][channels]. `*frames` is zero at the end. */
keel_status sound_decode(sound_decoder *d, float *samples, size_t most, size_t *frames,
                         keel_error *err);
