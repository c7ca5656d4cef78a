/* Writes a stereo song as WAV or MP3. Samples wait in a nameless file beside the output until the
 * loudness is known, so memory does not grow with the song. */
#pragma once

#include "base/error.h"
#include "base/log.h"

enum { AUDIO_CHANNELS = 2, MAX_PEAK_CLIP = 999 };

typedef enum { AUDIO_UNSET, AUDIO_MP3, AUDIO_WAV16, AUDIO_WAV24, AUDIO_WAV32 } audio_format;

/* "mp3", "wav16" and so on. */
const char *audio_format_name(audio_format format);

typedef struct {
    audio_format format;
    int mp3_bitrate; /* in kbit/s */
    /* All but AUDIO_WAV32, which is left as it is, are scaled so that this many samples in a
     * million are clipped. */
    int peak_clip;
    bool may_deepen; /* it is AUDIO_WAV16 only because no depth was asked for */
    bool is_copy;    /* of a recording: it may be silent, and is scaled only so as not to clip */
} audio_settings;

bool is_mp3_bitrate(double bitrate);

typedef struct audio_file audio_file;

/* Checks that `path` can be written, and leaves it alone. It borrows the path. An existing file is
 * an error unless `force` is set. */
keel_status audio_create(const char *path, bool force, audio_settings settings, audio_file **file,
                         keel_error *err);
void audio_free(audio_file *file); /* NULL does nothing */

/* For an edit of a recording whose samples have so many bits: they are not scaled, whatever the
 * format. Returns whether the file will hold them exactly. Call it before audio_expect. */
bool audio_keep_level(audio_file *file, unsigned bits);

/* Call it once, before the work starts. It checks that the disk has room for so many `files` of
 * `most_frames`. */
keel_status audio_expect(audio_file *file, uint32_t sample_rate, size_t most_frames, size_t files,
                         keel_error *err);

/* A frame is a left sample and then a right one. A NaN or an infinity is KEEL_ERROR_NUMERIC. */
keel_status audio_append(audio_file *file, const float *samples, size_t frames, keel_error *err);

double audio_seconds(const audio_file *file);

/* Call it once. It frees the samples' room on the disk. A song of nothing but silence is
 * KEEL_ERROR_NUMERIC. */
keel_status audio_save(audio_file *file, progress_handler progress, keel_error *err);
