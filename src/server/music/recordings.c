#include "server/music/recordings.h"

#include "media/sound.h"
#include "music/audio.h"

enum { RATE = 48000, MAX_SECONDS = 600, MP3_BITRATE = 256, FRAMES_AT_ONCE = 4096 };

static keel_status open_recording(const char *path, sound **opened, keel_error *err) {
    return sound_open((sound_order){.name = path, .rate = RATE, .most_seconds = MAX_SECONDS},
                      opened, err);
}

keel_status recording_measure(const char *path, double *seconds, const char **format,
                              keel_error *err) {
    sound *heard;
    TRY(open_recording(path, &heard, err));
    *seconds = (double)sound_frames(heard) / RATE;
    *format = sound_extension(heard);
    sound_close(heard);
    return KEEL_OK;
}

static keel_status copy_samples(sound *from, audio_file *to, keel_error *err) {
    float samples[FRAMES_AT_ONCE * AUDIO_CHANNELS];
    size_t frames = sound_frames(from);
    TRY(audio_expect(to, RATE, frames, 1, err));
    for (size_t first = 0; first < frames; first += FRAMES_AT_ONCE) {
        size_t count = MIN(frames - first, FRAMES_AT_ONCE);
        TRY(sound_read(from, first, count, samples, err));
        TRY(audio_append(to, samples, count, err));
    }
    return audio_save(to, (progress_handler){0}, err);
}

keel_status recording_to_mp3(const char *path, const char *output, keel_error *err) {
    sound *heard;
    audio_file *written = NULL;
    TRY(open_recording(path, &heard, err));
    audio_settings settings = {.format = AUDIO_MP3, .mp3_bitrate = MP3_BITRATE, .is_copy = true};
    keel_status status = audio_create(output, true, settings, &written, err);
    if (status == KEEL_OK) status = copy_samples(heard, written, err);
    audio_free(written);
    sound_close(heard);
    return status;
}
