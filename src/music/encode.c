#include "music/encode.h"

#include <lame/lame.h>
#include <math.h>

#include "quant/half.h"

enum { WAV_INTEGERS = 1, WAV_FLOATS = 3, WAV_HEADER_LIMIT = 64, MP3_EXTRA_BYTES = 8192 };

static uint32_t sample_bytes(audio_format format) {
    return format == AUDIO_WAV16 ? 2 : format == AUDIO_WAV24 ? 3 : 4;
}

bool is_mp3_bitrate(double bitrate) {
    static const int rates[] = {32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320};
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        if (bitrate == rates[i]) return true;
    return false;
}

keel_status encoded_size(audio_settings settings, uint32_t sample_rate, size_t frames,
                         uint64_t *bytes, keel_error *err) {
    if (settings.format != AUDIO_MP3) {
        *bytes = (uint64_t)frames * AUDIO_CHANNELS * sample_bytes(settings.format);
        *bytes += WAV_HEADER_LIMIT;
        if (*bytes <= UINT32_MAX) return KEEL_OK;
        return FAIL(err, KEEL_ERROR_LIMIT, "ask for a shorter song",
                    "the song would take %s, and a WAV file holds 4 GiB", format_size(*bytes).text);
    }
    if (sample_rate != 32000 && sample_rate != 44100 && sample_rate != 48000)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "write a .wav file",
                    "MP3 cannot hold this model's %u samples a second", sample_rate);
    *bytes = (uint64_t)frames * (uint64_t)settings.mp3_bitrate * 125 / sample_rate;
    *bytes += MP3_EXTRA_BYTES;
    return KEEL_OK;
}

/* WAV */

static uint8_t *put_number(uint8_t *at, uint32_t number, uint32_t size) {
    for (uint32_t i = 0; i < size; i++) *at++ = (uint8_t)(number >> 8 * i);
    return at;
}

static uint8_t *put_tag(uint8_t *at, const char *tag) {
    while (*tag) *at++ = (uint8_t)*tag++;
    return at;
}

/* Floats call for an empty extension of the format, and for a count of frames. */
static size_t wav_header(audio_encoder *enc) {
    bool floats = enc->settings.format == AUDIO_WAV32;
    uint32_t size = sample_bytes(enc->settings.format), frame = AUDIO_CHANNELS * size;
    uint32_t data = (uint32_t)enc->frames * frame;
    uint8_t *riff_size = put_tag(enc->bytes, "RIFF");
    uint8_t *at = put_number(put_tag(riff_size + 4, "WAVEfmt "), floats ? 18 : 16, 4);
    at = put_number(at, floats ? WAV_FLOATS : WAV_INTEGERS, 2);
    at = put_number(at, AUDIO_CHANNELS, 2);
    at = put_number(at, enc->sample_rate, 4);
    at = put_number(at, enc->sample_rate * frame, 4);
    at = put_number(at, frame, 2);
    at = put_number(at, 8 * size, 2);
    if (floats) {
        at = put_number(at, 0, 2);
        at = put_number(put_tag(at, "fact"), 4, 4);
        at = put_number(at, (uint32_t)enc->frames, 4);
    }
    at = put_number(put_tag(at, "data"), data, 4);
    put_number(riff_size, (uint32_t)(at - riff_size - 4) + data, 4);
    return (size_t)(at - enc->bytes);
}

static size_t wav_samples(audio_encoder *enc, const float *samples, size_t count) {
    uint32_t size = sample_bytes(enc->settings.format);
    double largest = (double)((1u << (8 * size - 1)) - 1), full_scale = largest + enc->keeps_level;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = enc->settings.format == AUDIO_WAV32
                            ? bits_of_float(samples[i])
                            : (uint32_t)lrint(MIN(samples[i] * full_scale, largest));
        put_number(enc->bytes + i * size, bits, size);
    }
    return count * size;
}

/* MP3 */

static void say_nothing(const char *format, va_list values) {
    (void)format, (void)values;
}

static keel_status write_mp3(audio_encoder *enc, int size, keel_error *err) {
    if (size >= 0) return atomic_file_write(enc->out, enc->bytes, (size_t)size, err);
    return FAIL(err, KEEL_ERROR_INTERNAL, "write a .wav file", "LAME failed with code %d", size);
}

static keel_status start_mp3(audio_encoder *enc, keel_error *err) {
    lame_t lame = enc->lame = lame_init();
    if (!lame) return FAIL_MEMORY(err, "the MP3 encoder");
    lame_set_errorf(lame, say_nothing);
    lame_set_debugf(lame, say_nothing);
    lame_set_msgf(lame, say_nothing);
    lame_set_num_channels(lame, AUDIO_CHANNELS);
    lame_set_in_samplerate(lame, (int)enc->sample_rate);
    lame_set_out_samplerate(lame, (int)enc->sample_rate);
    lame_set_brate(lame, enc->settings.mp3_bitrate);
    return write_mp3(enc, MIN(lame_init_params(lame), 0), err);
}

/* Both */

keel_status encode_start(audio_encoder *enc, keel_error *err) {
    if (enc->settings.format == AUDIO_MP3) return start_mp3(enc, err);
    return atomic_file_write(enc->out, enc->bytes, wav_header(enc), err);
}

keel_status encode_block(audio_encoder *enc, const float *samples, size_t frames, keel_error *err) {
    if (!enc->lame)
        return atomic_file_write(enc->out, enc->bytes,
                                 wav_samples(enc, samples, frames * AUDIO_CHANNELS), err);
    int size = lame_encode_buffer_interleaved_ieee_float(enc->lame, samples, (int)frames,
                                                         enc->bytes, sizeof enc->bytes);
    return write_mp3(enc, size, err);
}

/* LAME leaves the first frame empty, for a tag that lets a player cut the encoder's padding. */
keel_status encode_finish(audio_encoder *enc, keel_error *err) {
    if (!enc->lame) return KEEL_OK;
    TRY(write_mp3(enc, lame_encode_flush(enc->lame, enc->bytes, sizeof enc->bytes), err));
    size_t size = lame_get_lametag_frame(enc->lame, enc->bytes, sizeof enc->bytes);
    return atomic_file_write_at(enc->out, 0, enc->bytes, size, err);
}

void encode_release(audio_encoder *enc) {
    if (enc->lame) lame_close(enc->lame);
    enc->lame = NULL;
}
