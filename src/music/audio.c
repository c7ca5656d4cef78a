#include "music/audio.h"

#include <math.h>

#include "base/alloc.h"
#include "music/encode.h"
#include "os/scratch.h"
#include "quant/half.h"

enum { HALF_BITS = 16, BINS = 1 << HALF_BITS, FRAME_BYTES = AUDIO_CHANNELS * sizeof(float) };

static const float SILENCE = 1e-6f;

#define REMEDY_NUMERIC "try --device cpu; if that fails too, download the model's files again"

struct audio_file {
    const char *path;
    bool force;
    scratch_file waiting;
    float peak;
    /* Magnitudes order as their bits do, so one of any rank is found by counting the upper half of
     * the bits, and then the lower. */
    uint32_t counts[BINS];
    float block[BLOCK_FRAMES * AUDIO_CHANNELS];
    audio_encoder encoder;
};

const char *audio_format_name(audio_format format) {
    static const char *const names[] = {"", "mp3", "wav16", "wav24", "wav32"};
    return names[format];
}

keel_status audio_create(const char *path, bool force, audio_settings settings, audio_file **file,
                         keel_error *err) {
    TRY(output_file_check(path, force, err));
    audio_file *made = NEW(audio_file);
    if (!made) return FAIL_MEMORY(err, "the audio");
    made->path = path;
    made->force = force;
    made->encoder.settings = settings;
    keel_status status = scratch_open(path, &made->waiting, err);
    if (status == KEEL_OK)
        *file = made;
    else
        audio_free(made);
    return status;
}

void audio_free(audio_file *file) {
    if (!file) return;
    scratch_close(&file->waiting);
    mem_free(file);
}

bool audio_keep_level(audio_file *file, unsigned bits) {
    audio_settings *settings = &file->encoder.settings;
    audio_format least = bits <= 16 ? AUDIO_WAV16 : bits <= 24 ? AUDIO_WAV24 : AUDIO_WAV32;
    if (settings->may_deepen) settings->format = least;
    file->encoder.keeps_level = true;
    return settings->format >= least;
}

keel_status audio_expect(audio_file *file, uint32_t sample_rate, size_t most_frames, size_t files,
                         keel_error *err) {
    file->encoder.sample_rate = sample_rate;
    uint64_t needed, room = scratch_free_space(&file->waiting);
    TRY(encoded_size(file->encoder.settings, sample_rate, most_frames, &needed, err));
    needed = files * (needed + (uint64_t)most_frames * FRAME_BYTES);
    if (needed <= room) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO, "free some disk space, or choose another folder",
                "making %s takes up to %s of disk, and %s is free", file->path,
                format_size(needed).text, format_size(room).text);
}

double audio_seconds(const audio_file *file) {
    return (double)file->encoder.frames / file->encoder.sample_rate;
}

keel_status audio_append(audio_file *file, const float *samples, size_t frames, keel_error *err) {
    for (size_t i = 0; i < frames * AUDIO_CHANNELS; i++) {
        float magnitude = fabsf(samples[i]);
        size_t frame = i / AUDIO_CHANNELS;
        if (!isfinite(magnitude))
            return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_NUMERIC,
                        "the audio holds a NaN or an infinity at %.2f s",
                        audio_seconds(file) + (double)frame / file->encoder.sample_rate);
        file->peak = MAX(file->peak, magnitude);
        file->counts[bits_of_float(magnitude) >> HALF_BITS]++;
    }
    TRY(scratch_write(&file->waiting, file->encoder.frames * FRAME_BYTES, samples,
                      frames * FRAME_BYTES, err));
    file->encoder.frames += frames;
    return KEEL_OK;
}

static keel_status read_block(audio_file *file, size_t first, size_t *frames, keel_error *err) {
    *frames = MIN(file->encoder.frames - first, BLOCK_FRAMES);
    return scratch_read(&file->waiting, first * FRAME_BYTES, file->block, *frames * FRAME_BYTES,
                        err);
}

/* The bin that holds the item of this rank, which becomes its rank within the bin. */
static uint32_t find_bin(const uint32_t *counts, size_t *rank) {
    uint32_t bin = 0;
    while (*rank >= counts[bin]) *rank -= counts[bin++];
    return bin;
}

static keel_status find_gain(audio_file *file, float *gain, keel_error *err) {
    double kept = 1 - file->encoder.settings.peak_clip / 1e6;
    size_t rank = (size_t)((double)(file->encoder.frames * AUDIO_CHANNELS - 1) * kept);
    uint32_t upper = find_bin(file->counts, &rank);
    memset(file->counts, 0, sizeof file->counts);
    for (size_t first = 0, frames; first < file->encoder.frames; first += frames) {
        TRY(read_block(file, first, &frames, err));
        for (size_t i = 0; i < frames * AUDIO_CHANNELS; i++) {
            uint32_t bits = bits_of_float(fabsf(file->block[i]));
            file->counts[bits % BINS] += bits >> HALF_BITS == upper;
        }
    }
    float level = float_from_bits(upper << HALF_BITS | find_bin(file->counts, &rank));
    *gain = 1 / (level < SILENCE ? file->peak : level);
    return KEEL_OK;
}

static keel_status encode(audio_file *file, progress_handler progress, keel_error *err) {
    audio_encoder *enc = &file->encoder;
    bool scaled = enc->settings.format != AUDIO_WAV32;
    float gain = 1;
    if (enc->settings.is_copy)
        gain = 1 / MAX(file->peak, 1);
    else if (scaled && !enc->keeps_level)
        TRY(find_gain(file, &gain, err));
    TRY(encode_start(enc, err));
    for (size_t first = 0, frames; first < enc->frames; first += frames) {
        if (!progress_report(progress, "writing", first * FRAME_BYTES, enc->frames * FRAME_BYTES))
            return FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "interrupted");
        TRY(read_block(file, first, &frames, err));
        for (size_t i = 0; scaled && i < frames * AUDIO_CHANNELS; i++)
            file->block[i] = MAX(-1, MIN(file->block[i] * gain, 1));
        TRY(encode_block(enc, file->block, frames, err));
    }
    return encode_finish(enc, err);
}

keel_status audio_save(audio_file *file, progress_handler progress, keel_error *err) {
    if (file->peak < SILENCE && !file->encoder.settings.is_copy)
        return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_NUMERIC, "the song is nothing but silence");
    audio_encoder *enc = &file->encoder;
    TRY(output_file_create(file->path, file->force, &enc->out, err));
    keel_status status = encode(file, progress, err);
    encode_release(enc);
    scratch_close(&file->waiting);
    if (status == KEEL_OK) return atomic_file_commit(enc->out, err);
    atomic_file_discard(enc->out);
    return status;
}
