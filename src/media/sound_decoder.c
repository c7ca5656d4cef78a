/* MP3 goes straight to mpg123. Through libsndfile it would print, and a file of varying bit rate
 * with no header would be cut off at a guessed length. */
#include "media/sound_decoder.h"

#include <mpg123.h>
#include <sndfile.h>
#include <stdio.h>

#define FAIL_DAMAGED(err, why) \
    FAIL(err, KEEL_ERROR_FORMAT, "get another copy, or " REMEDY_CONVERT, "it is damaged: %s", why)

static sf_count_t read_bytes(void *to, sf_count_t count, void *decoder) {
    sound_decoder *d = decoder;
    size_t size = MIN((size_t)MAX(count, 0), d->file.size - d->place);
    memcpy(to, d->file.data + d->place, size);
    d->place += size;
    return (sf_count_t)size;
}

static sf_count_t file_size(void *decoder) {
    return (sf_count_t)((sound_decoder *)decoder)->file.size;
}

static sf_count_t tell(void *decoder) {
    return (sf_count_t)((sound_decoder *)decoder)->place;
}

static sf_count_t seek(sf_count_t offset, int whence, void *decoder) {
    sf_count_t size = file_size(decoder);
    sf_count_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(decoder) : size;
    if (offset < -from) return -1;
    ((sound_decoder *)decoder)->place = (size_t)(from + MIN(offset, size - from));
    return tell(decoder);
}

static keel_status open_sndfile(sound_decoder *d, const char *extension, keel_error *err) {
    SF_VIRTUAL_IO io = {.get_filelen = file_size, .seek = seek, .read = read_bytes, .tell = tell};
    SF_INFO info = {0};
    d->sndfile = sf_open_virtual(&io, SFM_READ, &info, d);
    if (!d->sndfile)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_CONVERT,
                    "it is damaged, or has an encoding that keel cannot read");
    d->rate = info.samplerate;
    d->channels = info.channels;
    d->frames_left = info.frames;
    d->is_ogg = (info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_OGG;
    d->extension = (info.format & SF_FORMAT_SUBMASK) == SF_FORMAT_OPUS ? "opus" : extension;
    return KEEL_OK;
}

static mpg123_ssize_t read_mpeg(void *decoder, void *to, size_t size) {
    return (mpg123_ssize_t)read_bytes(to, (sf_count_t)size, decoder);
}

static off_t seek_mpeg(void *decoder, off_t offset, int whence) {
    return (off_t)seek(offset, whence, decoder);
}

static keel_status open_mpeg(sound_decoder *d, keel_error *err) {
    d->extension = "mp3";
    d->mpeg = mpg123_new(NULL, NULL);
    if (!d->mpeg) return FAIL_MEMORY(err, "the MP3 decoder");
    mpg123_param(d->mpeg, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2,
                 0);
    mpg123_param(d->mpeg, MPG123_RESYNC_LIMIT, -1, 0); /* a tag at the end may hold a picture */
    mpg123_replace_reader_handle(d->mpeg, read_mpeg, seek_mpeg, NULL);
    int encoding, code = mpg123_open_handle(d->mpeg, d);
    if (code == MPG123_OK) code = mpg123_getformat(d->mpeg, &d->rate, &d->channels, &encoding);
    return code == MPG123_OK ? KEEL_OK : FAIL_DAMAGED(err, "it has no MP3 frame");
}

/* Taggers put ID3 tags, and zeros after them, before FLAC as well as MP3. */
static slice past_tags(slice file) {
    enum { HEADER = 10, HAS_FOOTER = 0x10 };
    while (file.size > HEADER && slice_starts_with(file, slice_of("ID3"))) {
        size_t size = 0;
        for (size_t i = 6; i < HEADER; i++) size = size << 7 | (file.data[i] & 0x7f);
        size += file.data[5] & HAS_FOOTER ? 2 * HEADER : HEADER;
        while (size < file.size && !file.data[size]) size++;
        size = MIN(size, file.size);
        file = (slice){file.data + size, file.size - size};
    }
    return file;
}

/* Layer zero is AAC. */
static bool is_mpeg_frame(slice file) {
    const uint8_t *at = (const uint8_t *)file.data;
    return file.size > 1 && at[0] == 0xff && at[1] >= 0xe0 && at[1] & 6;
}

/* Zero unless the three bytes start a frame of layer III. */
static size_t mp3_frame_size(const uint8_t *at) {
    static const size_t rates[] = {44100, 48000, 32000};
    static const size_t kilobits[][16] = {
        {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
        {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}};
    enum { MPEG_2_5, RESERVED, MPEG_2, MPEG_1 };
    unsigned version = at[1] >> 3 & 3, rate = at[2] >> 2 & 3;
    size_t bitrate = kilobits[version == MPEG_1][at[2] >> 4];
    if (at[0] != 0xff || (at[1] & 0xe6) != 0xe2 || version == RESERVED || rate == 3 || !bitrate)
        return 0;
    return (version == MPEG_2_5 ? 288000 : 144000) * bitrate / rates[rate] + (at[2] >> 1 & 1);
}

/* An MP3 may start with zeros, or inside a frame, as a saved radio stream does. Other bytes can
 * look like a frame, and a video can hold some, so this asks for a long run of them. */
static bool skip_to_mp3_frames(slice *file) {
    enum { LONGEST_FRAME = 1441, RUN = 100, LEAST_RUN = 4 };
    const uint8_t *bytes = (const uint8_t *)file->data;
    size_t zeros = 0;
    while (zeros < file->size && !bytes[zeros]) zeros++;
    for (size_t first = zeros; first <= zeros + LONGEST_FRAME; first++) {
        size_t at = first, count = 0;
        for (size_t size;
             count < RUN && at + 3 <= file->size && (size = mp3_frame_size(bytes + at)); count++)
            at += size;
        if (count < (at + 3 > file->size ? LEAST_RUN : RUN)) continue;
        *file = (slice){file->data + first, file->size - first};
        return true;
    }
    return false;
}

keel_status sound_decoder_open(slice file, sound_decoder *d, keel_error *err) {
    static const struct {
        const char *magic, *extension;
    } formats[] = {{"RIFF", "wav"},  {"RIFX", "wav"},  {"RF64", "wav"}, {"riff", "w64"},
                   {"FORM", "aiff"}, {"fLaC", "flac"}, {"OggS", "ogg"}};
    *d = (sound_decoder){.file = past_tags(file)};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (slice_starts_with(d->file, slice_of(formats[i].magic)))
            return open_sndfile(d, formats[i].extension, err);
    if (is_mpeg_frame(d->file) || skip_to_mp3_frames(&d->file)) return open_mpeg(d, err);
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_CONVERT, "it is not WAV, AIFF, FLAC, Ogg or MP3");
}

void sound_decoder_close(sound_decoder *d) {
    if (d->sndfile) sf_close(d->sndfile);
    if (d->mpeg) mpg123_delete(d->mpeg);
    *d = (sound_decoder){0};
}

/* A last frame that was cut short is no error: players drop it too. */
static keel_status decode_mpeg(sound_decoder *d, float *samples, size_t most, size_t *frames,
                               keel_error *err) {
    size_t frame_bytes = (size_t)d->channels * sizeof *samples, bytes = 0;
    int code = mpg123_read(d->mpeg, samples, most * frame_bytes, &bytes);
    *frames = bytes / frame_bytes;
    if (code == MPG123_NEW_FORMAT)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_CONVERT,
                    "its rate or its channels change partway");
    if (code == MPG123_OK || code == MPG123_DONE || d->place == d->file.size) return KEEL_OK;
    return FAIL_DAMAGED(err, mpg123_strerror(d->mpeg));
}

/* libsndfile stops, without a word, at the end of the first of several joined Ogg streams. By then
 * it has read at most a page too far. Each stream starts with marked pages, and then plain ones. */
static bool has_later_stream(const sound_decoder *d) {
    enum { MARK = 6, LONGEST_PAGE = 1 << 16 };
    const char *end = d->file.data + d->file.size;
    const char *from = memmem(d->file.data, d->file.size, "OggS\0\0", MARK);
    if (!from) return false;
    from = MAX(from, d->file.data + d->place - MIN(d->place, LONGEST_PAGE));
    return memmem(from, (size_t)(end - from), "OggS\0\2", MARK) != NULL;
}

keel_status sound_decode(sound_decoder *d, float *samples, size_t most, size_t *frames,
                         keel_error *err) {
    if (d->mpeg) return decode_mpeg(d, samples, most, frames, err);
    /* To ask for more would take a tag after a FLAC stream for damage. */
    sf_count_t count = sf_readf_float(d->sndfile, samples, MIN((sf_count_t)most, d->frames_left));
    *frames = (size_t)MAX(count, 0);
    d->frames_left -= (int64_t)*frames;
    if (!*frames && d->is_ogg && has_later_stream(d))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_CONVERT,
                    "it is several Ogg streams that were joined");
    int code = sf_error(d->sndfile);
    return code ? FAIL_DAMAGED(err, sf_error_number(code)) : KEEL_OK;
}
